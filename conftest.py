pytest_plugins = [
    "support.commands",
    "support.containers",
    "support.mpi",
    "support.pool",
    "support.slurm",
    "support.ssh",
]
