"""Which pilot gets which tasks, and why the others wait."""
