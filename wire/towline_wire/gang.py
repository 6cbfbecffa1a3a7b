"""One MPI task that runs on several pilots of an allocation at once."""

from __future__ import annotations

from typing import TypedDict


class Gang(TypedDict):
    secret: str  # hex, the same for all members, new for each grant
    place: int  # this member; 0 leads
    ranks: list[int]  # how many on each member, in order
    hosts: list[str]  # each member's name, as the batch system knows it
    addresses: list[list[str]]  # each member's IP addresses
    launcher: str  # the site's `mpi`: mpiexec, srun-pmi2 or srun-pmix
