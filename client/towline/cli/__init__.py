"""The `towline` command."""
