"""Does a DAG that is killed halfway resume without repeating a node, and is its cost linear in its nodes?

python benchmarks/dag.py [--nodes N]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

SLOTS = 2
WIDTH = 100
TOWLINE = [sys.executable, "-m", "towline"]


class Cost(NamedTuple):
    seconds: float
    cpu_of_run: float  # with its pilot and its tasks
    cpu_of_broker: float


def write_dag(folder: Path, nodes: int) -> None:
    """Layers of WIDTH nodes, each with two parents in the layer above. Each node adds its name to one file."""
    lines = [f"JOB n{node} node.sub" for node in range(nodes)]
    for node in range(WIDTH, nodes):
        above = node - WIDTH - node % WIDTH
        lines.append(f"PARENT n{above + node % WIDTH} n{above + (node + 1) % WIDTH} CHILD n{node}")
    # So that the run cannot end before it is killed, however late that comes.
    lines.append(f'VARS n{nodes - 1} gate="until [ -e {folder}/killed ]; do sleep 0.1; done;"')
    (folder / "big.dag").write_text("\n".join(lines) + "\n")
    (folder / "node.sub").write_text(f"shell = $(gate:) echo $(JOB) >> {folder}/ran\nqueue\n")
    (folder / "ran").touch()


class Trial:
    def __init__(self, folder: Path, nodes: int) -> None:
        self._folder, self._nodes = folder, nodes
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("TOWLINE_")}
        self._env = {**inherited, "TOWLINE_HOME": str(folder / "home")}
        write_dag(folder, nodes)

    def start(self, *args: str) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [*TOWLINE, *args], cwd=self._folder, env=self._env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )

    def ask(self, *args: str) -> Any:
        process = self.start(*args, "--json")
        answer = process.communicate()[0]
        if process.returncode:
            raise SystemExit(f"towline {' '.join(args)} failed: {answer.decode()}")
        return json.loads(answer)

    def ran(self) -> list[str]:
        return (self._folder / "ran").read_text().split()

    def measure(self) -> Cost:
        """Of a run that is killed halfway and then resumed, on a broker that has started before."""
        broker = self.start("broker", "--port", "0")
        try:
            while not (self._folder / "home" / "login.json").exists():
                time.sleep(0.05)
            began, idle = time.perf_counter(), _cpu_of(broker.pid)
            cpu = self._kill_halfway()
            paused = time.perf_counter()
            done = {task["node"] for task in self.ask("tasks", "1") if task["state"] == "done"}
            resumed, before = time.perf_counter(), os.times()
            status = self.ask("run", "big.dag", f"--cpus={SLOTS}")
            cpu += sum(os.times()[2:4]) - sum(before[2:4])
            cost = Cost(time.perf_counter() - resumed + paused - began, cpu, _cpu_of(broker.pid) - idle)
            self._check(status, done)
        finally:
            broker.terminate()
            broker.wait()
        return cost

    def _kill_halfway(self) -> float:
        """Gives the CPU time that it and its descendants had used."""
        run = self.start("run", "big.dag", f"--cpus={SLOTS}")
        while len(self.ran()) < self._nodes // 2:
            if run.poll() is not None:
                raise SystemExit("the run ended before it was killed")
            time.sleep(0.1)
        cpu = _cpu_of(run.pid)
        run.kill()
        run.wait()
        (self._folder / "killed").touch()
        return cpu

    def _check(self, status: Any, done_when_killed: set[str]) -> None:
        runs = Counter(self.ran())
        if status["nodes"] != {"done": self._nodes} or status["count"] != self._nodes or len(runs) != self._nodes:
            raise SystemExit(f"some node is not done, or was submitted twice: {status}")
        if repeated := [node for node in done_when_killed if runs[node] > 1]:
            raise SystemExit(f"finished nodes ran again: {repeated}")
        cut_short = sum(count > 1 for count in runs.values())
        print(
            f"{self._nodes:,} nodes: {len(done_when_killed):,} were done at the kill, and none of them ran again;",
            end=" ",
        )
        print(f"{cut_short} that were cut short did")


def _cpu_of(pid: int) -> float:
    """Of a process on Linux, and of all its descendants."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        children = [
            child for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()
        ]
    except OSError:
        return 0.0
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK") + sum(_cpu_of(int(child)) for child in children)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=10_000)
    nodes = parser.parse_args().nodes
    costs = {}
    for size in (nodes // 10, nodes):
        with tempfile.TemporaryDirectory() as folder:
            costs[f"{size:,} nodes"] = Trial(Path(folder), size).measure()
    small, large = costs.values()
    costs["ratio"] = Cost(*(ours / theirs for theirs, ours in zip(small, large, strict=True)))
    print(f"{'':14}{'seconds':>10}{'CPU of run':>14}{'CPU of broker':>16}")
    for name, cost in costs.items():
        print(f"{name:14}{cost.seconds:10.1f}{cost.cpu_of_run:14.1f}{cost.cpu_of_broker:16.1f}")


if __name__ == "__main__":
    main()
