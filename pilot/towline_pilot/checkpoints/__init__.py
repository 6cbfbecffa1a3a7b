"""Save a task's state, send it to the broker, and restore it on another node."""
