"""Fuzz the broker's routes for longer than the tests do. It ends with status 1 if anything failed.

PYTHONPATH=tests python tests/fuzz/api.py [--examples N] [--seconds N] [--only TEXT]
"""

import argparse
import math
import random
import tempfile
import time
import traceback
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

from support.api_fuzzing import Fuzzer
from support.application import no_parking
from support.postgres import Postgres
from support.world import World


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--examples", type=int, default=100, help="that Schemathesis makes for each route")
    parser.add_argument("--seconds", type=float, default=math.inf, help="to spend on the spoilt samples")
    parser.add_argument("--only", default="", help="the routes and samples whose names hold this")
    parser.add_argument("--postgresql", action="store_true", help="keep the store in a private server")
    options = parser.parse_args()
    failures = Counter()

    def note(error, who, call):
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "towline_" in frame.filename]
        place = " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames[:-4:-1])
        failures[type(error), place] += 1
        if failures[type(error), place] == 1:
            print(f"{error!a:.300} at {place}\n    as {who}: {call!a:.2000}", flush=True)

    with tempfile.TemporaryDirectory() as folder, no_parking(), ExitStack() as servers:
        url = servers.enter_context(closing(Postgres())).new_database() if options.postgresql else None
        world = World(Path(folder), url)
        fuzzer = Fuzzer(world)
        for route in fuzzer.routes if options.examples else ():
            if options.only in route:
                fuzzer.generate(route, options.examples, derandomize=False, on_failure=note)
        print(f"generated: {fuzzer.statuses.total():,} requests, by status {dict(fuzzer.statuses)}", flush=True)
        fuzzer.statuses.clear()
        spoilt = [each for name in fuzzer.samples if options.only in name for each in fuzzer.spoilings(name)]
        random.shuffle(spoilt)
        deadline = time.monotonic() + options.seconds
        for who, call in spoilt:
            if time.monotonic() < deadline:
                fuzzer.attempt(who, call, note)
        print(f"spoilt: {fuzzer.statuses.total():,} of {len(spoilt):,} requests, by status {dict(fuzzer.statuses)}")
        world.close()
    print(f"{failures.total():,} failures at {len(failures)} places")
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    main()
