#!/usr/bin/python3
"""Write samples.h5: 128 MB of points, whose cloud is longest along its eighth axis."""

import h5py
import numpy

BLOCKS, ROWS, COLUMNS = 16, 16384, 64

random = numpy.random.default_rng(seed=1)
with h5py.File("samples.h5", "w") as file:
    samples = file.create_dataset("samples", (BLOCKS * ROWS, COLUMNS), "float64")
    for start in range(0, BLOCKS * ROWS, ROWS):
        block = random.standard_normal((ROWS, COLUMNS))
        block[:, 7] *= 3
        samples[start : start + ROWS] = block
