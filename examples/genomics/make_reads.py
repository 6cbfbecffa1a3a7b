#!/usr/bin/env python3
"""Write a made-up genome, and reads from it with a few errors. Each read's name says where it came from."""

import random

LENGTH, READS, READ_LENGTH, ERROR_RATE = 100_000, 4000, 150, 0.01

chance = random.Random(1)
genome = "".join(chance.choices("ACGT", k=LENGTH))
with open("genome.fa", "w") as file:
    print(">chr1", genome, sep="\n", file=file)

with open("reads.fq", "w") as file:
    for number in range(READS):
        start = chance.randrange(LENGTH - READ_LENGTH)
        bases = genome[start : start + READ_LENGTH]
        read = "".join(chance.choice("ACGT") if chance.random() < ERROR_RATE else base for base in bases)
        print(f"@read{number}_from_{start + 1}", read, "+", "I" * READ_LENGTH, sep="\n", file=file)
