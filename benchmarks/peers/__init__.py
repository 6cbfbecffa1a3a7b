"""Towline beside its peers. `__main__` has the command."""
