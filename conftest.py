pytest_plugins = ["support.containers", "support.mpi", "support.slurm"]
