"""Describe the work of `towline each`: a command for each item, or a Slurm array script."""
