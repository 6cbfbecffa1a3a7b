"""Run a task as one MPI world: on this node alone, or as one member of a gang of pilots."""

from towline_pilot.mpi.addresses import own_addresses
from towline_pilot.mpi.choice import mpi_available
from towline_pilot.mpi.local import mpi_command
from towline_pilot.mpi.plan import gang_command, was_broken
from towline_pilot.mpi.trial import check

__all__ = ["check", "gang_command", "mpi_available", "mpi_command", "own_addresses", "was_broken"]
