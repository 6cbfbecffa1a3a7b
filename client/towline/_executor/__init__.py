"""`Client.executor()`: function calls, sent in batches as the tasks of one growing bundle."""
