"""From a description to a published bundle."""
