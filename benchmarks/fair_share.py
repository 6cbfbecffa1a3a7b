"""What share does a second user get, who arrives behind 100,000 tasks?

python benchmarks/fair_share.py [--pilots N]

A real broker and real pilots run `sleep 1` on 20 shared slots. Each task notes its own start and end.
"""

import argparse
import json
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import towline
from support.commands import Towline

SLOTS = 20
QUEUED = 100_000
HEAD_START, FROM, UNTIL = 10, 5, 35


def submit(admin: Towline, user: str) -> Path:
    token = json.loads(admin("user", "add", user, "--json").stdout)["token"]
    spans = admin.work / user
    with towline.Client(admin.broker["url"], token) as client:
        client.submit(["bash", "-c", f"a=$EPOCHREALTIME; sleep 1; echo $a $EPOCHREALTIME >>{spans}"], count=QUEUED)
    return spans


def slot_seconds(spans: Path, start: float, end: float) -> float:
    pairs = (map(float, line.replace(",", ".").split()) for line in spans.read_text().splitlines())
    return sum(max(0.0, min(ended, end) - max(began, start)) for began, ended in pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pilots", type=int, default=2, choices=(1, 2, 4, 5, 10, 20))
    pilots = parser.parse_args().pilots
    with tempfile.TemporaryDirectory() as folder, closing(Towline(Path(folder))) as admin:
        admin.start_broker()
        for _ in range(pilots):
            admin.start_pilot("--cpus", SLOTS // pilots, "--share", "trusted")
        first = submit(admin, "first")
        time.sleep(HEAD_START)
        second = submit(admin, "second")
        arrived = time.time()
        time.sleep(UNTIL + 2)
        theirs, ours = (slot_seconds(spans, arrived + FROM, arrived + UNTIL) for spans in (first, second))
    print(f"From their second {FROM} to {UNTIL}, on {SLOTS} slots of {pilots} pilots:")
    print(f"the second user had {ours / (ours + theirs):.1%} of the slot time that was used")
    print(f"the slots were in use for {(ours + theirs) / (SLOTS * (UNTIL - FROM)):.1%} of the time")


if __name__ == "__main__":
    main()
