"""Let Towline and its peers take turns, round by round, since a shared machine's speed drifts."""

import contextlib
import sys
from collections import defaultdict
from collections.abc import Iterator

from peers.apart import Apart, apart

# As their own docs advise, and pushed further by what we found to be faster still. The targets are for the first.
ADVISED = ("hyperqueue", "taskvine", "parsl", "dask", "celery")
PUSHED = ("taskvine-pushed", "parsl-pushed", "dask-pushed")
PEERS = ("xargs", *ADVISED, *PUSHED)
WORKLOADS = ("spawn", "files", "fill", "trip", "cold")
FILL_TASKS, FILL_SLOTS, SLOTS = 3200, 32, 2

_ENTRANTS = {"spawn": PEERS, "files": ADVISED + PUSHED, "fill": ADVISED, "trip": ADVISED, "cold": ("hyperqueue",)}
# These poll while they are idle, so they are stopped during the others' turns.
_RESTLESS = ("parsl", "parsl-pushed", "dask", "dask-pushed", "celery")
_RATE_SECONDS = 1.5
_FIRST_TASKS = 100

# By workload and then by peer, a figure for each round. "warm" is Towline's cold start with its broker up.
Figures = dict[str, dict[str, list[float]]]


def measure(peers: list[str], workloads: list[str], rounds: int) -> tuple[Figures, dict[str, str]]:
    """Also gives each one's version."""
    contest = _Contest(peers)
    contest.hold([workload for workload in workloads if workload != "fill"], SLOTS, rounds)
    contest.hold([workload for workload in workloads if workload == "fill"], FILL_SLOTS, rounds)
    return contest.figures, contest.versions


class _Contest:
    def __init__(self, peers: list[str]) -> None:
        self.figures: Figures = defaultdict(lambda: defaultdict(list))
        self.versions: dict[str, str] = {}
        self._peers = peers
        self._pools: dict[str, Apart] = {}

    def hold(self, workloads: list[str], slots: int, rounds: int) -> None:
        turns = [(workload, peer) for workload in workloads for peer in self._entrants(workload)]
        with contextlib.ExitStack() as stack:
            self._pools = {peer: stack.enter_context(apart(peer)) for peer in dict.fromkeys(peer for _, peer in turns)}
            for peer, pool in self._pools.items():
                with self._awake(peer):
                    self.versions[peer] = pool.ask("start", slots)
            for number in range(1, rounds + 1):
                for workload, peer in turns:
                    with self._awake(peer) as pool:
                        self._take_turn(workload, peer, pool)
                    print(
                        f"round {number}, {workload}, {peer}: {self.figures[workload][peer][-1]:.4g}", file=sys.stderr
                    )

    def _entrants(self, workload: str) -> list[str]:
        return ["towline", *(peer for peer in self._peers if peer in _ENTRANTS[workload])]

    @contextlib.contextmanager
    def _awake(self, peer: str) -> Iterator[Apart]:
        pool = self._pools[peer]
        if peer in _RESTLESS:
            pool.resume()
        yield pool
        if peer in _RESTLESS:
            pool.pause()

    def _take_turn(self, workload: str, peer: str, pool: Apart) -> None:
        earlier = self.figures[workload][peer]
        pool.ask("spawn", 10)  # it catches up with whatever fell due meanwhile
        if workload == "fill":
            earlier.append(pool.ask("fill", FILL_TASKS, FILL_SLOTS))
        elif workload == "trip":
            earlier.append(pool.ask("trip"))
        elif workload == "cold":
            if not earlier:
                pool.ask("cold", False)  # so that its files are compiled, and in memory
            earlier.append(pool.ask("cold", False))
            if peer == "towline":
                self.figures["warm"][peer].append(pool.ask("cold", True))
        else:
            rate = earlier[-1] if earlier else pool.ask(workload, _tasks(pool.ask(workload, _FIRST_TASKS), 0.4))
            earlier.append(pool.ask(workload, _tasks(rate, _RATE_SECONDS)))


def _tasks(rate: float, seconds: float) -> int:
    return max(_FIRST_TASKS, round(rate * seconds))
