pytest_plugins = [
    "support.commands",
    "support.containers",
    "support.mpi",
    "support.pilots",
    "support.pool",
    "support.slurm",
    "support.ssh",
]
