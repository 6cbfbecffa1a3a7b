"""The process in a peer's namespaces. Each line that it reads names a workload, and it answers with a line."""

import json
import os
import sys
import traceback
from importlib import import_module

from peers import workloads


def main(peer: str) -> None:
    questions, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what the peer prints goes to its log
    name, _, pushed = peer.partition("-")
    module = import_module(f"peers.pools.{name}")
    pool = module.PushedPool() if pushed else module.Pool()
    for line in questions:
        function, *args = json.loads(line)
        print(json.dumps(getattr(workloads, function)(pool, *args)), file=answers, flush=True)


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except Exception:
        traceback.print_exc()
    os._exit(0)  # some peers would wait for their workers
