"""The database, which is the truth, and the blobs beside it."""
