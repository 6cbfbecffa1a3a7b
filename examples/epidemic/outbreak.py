#!/usr/bin/env python3
"""outbreak.py R0 VACCINATED SEED: the share of a town that falls ill, if each case meets R0 people on average."""

import random
import sys

PEOPLE, FIRST_CASES = 20_000, 20

r0, vaccinated, chance = float(sys.argv[1]), float(sys.argv[2]), random.Random(int(sys.argv[3]))
susceptible = round(PEOPLE * (1 - vaccinated)) - FIRST_CASES
ill = cases = FIRST_CASES
while ill:
    spreading = r0 * susceptible / PEOPLE  # against a rate of recovery of 1
    if chance.random() < spreading / (spreading + 1):
        susceptible, ill, cases = susceptible - 1, ill + 1, cases + 1
    else:
        ill -= 1
print(cases / PEOPLE)
