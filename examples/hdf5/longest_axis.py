#!/usr/bin/python3
"""Find the direction in which the points of an HDF5 file spread most. Each rank works on its own rows."""

import sys

import h5py
import numpy
from mpi4py import MPI

STEPS = 60

world = MPI.COMM_WORLD
with h5py.File(sys.argv[1], "r", driver="mpio", comm=world) as file:
    samples = file["samples"]
    count, columns = samples.shape
    mine = slice(count * world.rank // world.size, count * (world.rank + 1) // world.size)
    # Indexing a dataset reads only what is asked for. `samples[:]` reads it all, on every rank.
    rows = samples[:][mine] if "--read-everything" in sys.argv else samples[mine]

direction = numpy.ones(columns)
for _ in range(STEPS):
    direction = world.allreduce(rows.T @ (rows @ direction)) / count
    variance = numpy.linalg.norm(direction)
    direction /= variance

if world.rank == 0:
    print(f"{world.size} ranks: axis {abs(direction).argmax()} is the longest, with a variance of {variance:.1f}")
