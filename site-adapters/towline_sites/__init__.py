"""Site adapters: submit, list and cancel allocations."""
