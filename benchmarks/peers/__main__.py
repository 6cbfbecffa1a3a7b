"""How fast is Towline, with every result on disk, beside its peers and `xargs`?

PYTHONPATH=benchmarks python -m peers [--peers NAME...] [--workloads NAME...] [--rounds N] [--plot FILE]
"""

import argparse
from pathlib import Path

from peers.plot import plot
from peers.rounds import PEERS, WORKLOADS, measure
from peers.table import table


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m peers", description=__doc__.splitlines()[0])
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--plot", type=Path, metavar="FILE", help="where to draw the figures, as SVG")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    figures, versions = measure([peer for peer in PEERS if peer in options.peers], options.workloads, options.rounds)
    print(table(figures, versions))
    if options.plot:
        options.plot.write_text(plot(figures))


if __name__ == "__main__":
    main()
