"""From finished tasks to files where the submitter wants them."""
