"""Hold a task's GPUs to a lower clock while it runs, and no longer."""
