#!/usr/bin/env python3
"""Integrate one throw through still air: throw.py BALL.json DEGREES RESULT."""

import json
import math
import sys
from pathlib import Path

AIR_DENSITY, GRAVITY, STEP = 1.2, 9.81, 1e-5

source, degrees, result = Path(sys.argv[1]), float(sys.argv[2]), Path(sys.argv[3])
ball = json.loads(source.read_text())
braking = AIR_DENSITY * ball["drag"] * math.pi * ball["diameter"] ** 2 / 8 / ball["mass"]
x, y, steps = 0.0, 0.0, 0
vx, vy = ball["speed"] * math.cos(math.radians(degrees)), ball["speed"] * math.sin(math.radians(degrees))
while y >= 0:
    speed = math.hypot(vx, vy)
    vx, vy = vx - braking * speed * vx * STEP, vy - (braking * speed * vy + GRAVITY) * STEP
    x, y, steps = x + vx * STEP, y + vy * STEP, steps + 1
result.write_text(f"{source.stem} at {degrees:g} degrees flies {x:.1f} m in {steps * STEP:.2f} s\n")
print(f"{steps} steps")
