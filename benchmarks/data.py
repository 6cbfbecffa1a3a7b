"""How do large and many files move, beside plain tools in the same run? Linux only.

python benchmarks/data.py [shared] [large] [small] [--gigabytes N ...] [--rounds N]
"""

import argparse
import contextlib
import os
import shutil
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import towline

GB = 1 << 30
SLOTS = 2
TASKS = 1000
FILES = 10_000


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def shell(line: str, folder: Path) -> None:
    subprocess.run(line, shell=True, check=True, cwd=folder)


def run(pool: towline.Client, line: str, folder: Path, **options: Any) -> None:
    bundle = pool.submit(["sh", "-c", line], folder=folder, **options)
    if not bundle.wait().ok:
        raise SystemExit(f"not every task is done: {bundle.why()}")


def family() -> dict[str, list[Path]]:
    """The /proc folders of this process, and of its brokers and pilots."""
    found: dict[str, list[Path]] = {"client": [Path("/proc/self")], "broker": [], "pilot": []}
    ours = os.fsencode(tempfile.gettempdir())
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            words = (process / "cmdline").read_bytes()
            if process.name != str(os.getpid()) and ours in words + (process / "environ").read_bytes():
                found["pilot" if b"pilot.pyz" in words else "broker"].append(process)
    return found


def field(path: Path, name: str) -> int:
    return next(int(line.split()[1]) for line in path.read_text().splitlines() if line.startswith(name))


@contextlib.contextmanager
def serving(folder: Path) -> Iterator[tuple[str, list[str]]]:
    """A URL, and the requests that it has had."""
    requests: list[str] = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_: object) -> None:
            requests.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=str(folder))) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


def shared(folder: Path, options: argparse.Namespace) -> None:
    shell(f"head -c {GB} /dev/urandom >big", folder)
    copy = timed(partial(shell, "cp --reflink=never big copy && rm copy", folder))
    print(f"{TASKS:,} tasks share a 1 GB input, on {SLOTS} slots; one `cp` of it takes {copy:.2f} s")
    with serving(folder) as (url, requests):
        for name, source in (("file", "big"), ("URL", f"{url}/big")):
            with towline.local(cpus=SLOTS) as pool:
                line = f"test $(stat -c %s big) = {GB}"
                seconds = timed(partial(run, pool, line, folder, inputs=[source], count=TASKS))
                written = sum(field(process / "io", "wchar") for process in family()["pilot"]) / GB
                sent = sum(field(process / "io", "rchar") for process in family()["broker"]) / GB
            downloads = f"{len(requests)} request" if name == "URL" else f"{sent:.2f} GB read by the broker"
            print(f"  {name:5} {seconds:.1f} s = {seconds / copy:.0f} x cp; {downloads}; {written:.1f} GB on the node")


def large(folder: Path, options: argparse.Namespace) -> None:
    print("One large output, from submission until it is home: peak memory of the largest process of each")
    for gigabytes in options.gigabytes:
        if shutil.disk_usage(folder).free < 4 * gigabytes * GB:
            raise SystemExit(f"{folder} needs {4 * gigabytes} GB free; set TMPDIR")
        line = f"head -c {gigabytes * GB} /dev/zero"
        peer = timed(partial(shell, f"{line} | tee peer | openssl sha256 >/dev/null && sync peer && rm peer", folder))
        for name, ours, settings in (("file", f"{line} >out", {}), ("stdout", line, {"stdout": "out"})):
            with towline.local(cpus=SLOTS) as pool:
                seconds = timed(partial(run, pool, ours, folder, **settings))
                peaks = {role: max(field(p / "status", "VmHWM") for p in some) for role, some in family().items()}
            if (folder / "out").stat().st_size != gigabytes * GB:
                raise SystemExit("the output came home with another size")
            (folder / "out").unlink()
            memory = ", ".join(f"{role} {peak / 1024:.0f} MB" for role, peak in peaks.items())
            print(f"  {gigabytes:2} GB {name:6} {memory}; {seconds:.0f} s = {seconds / peer:.1f} x write, hash, sync")


def small(folder: Path, options: argparse.Namespace) -> None:
    ratios: dict[str, list[float]] = {"in": [], "out": []}
    pipes = []
    with towline.local(cpus=SLOTS) as pool:
        run(pool, "true", folder)
        for number in range(options.rounds):
            # New content each time, so that no cache helps. Nothing is removed, which would slow what follows.
            here = folder / str(number)
            for index in range(FILES):
                path = here / "tree" / str(index // 100) / str(index)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(os.urandom(1024))
            shell("mkdir piped home && sync", here)
            pipe = timed(partial(shell, "tar c tree | tar x -C piped", here))
            # The task moves the files away and back, so that neither making nor removing them is counted.
            inward = timed(partial(run, pool, f"mv tree {here}/parked", here, inputs=["tree"]))
            os.sync()
            outward = timed(partial(run, pool, f"mv {here}/parked tree", here / "home", outputs=["tree"]))
            shell("diff -r tree home/tree", here)
            pipes.append(pipe)
            ratios["in"].append(pipe / inward)
            ratios["out"].append(pipe / outward)
    print(f"{FILES:,} files of 1 KB: `tar c | tar x` takes {statistics.median(pipes):.2f} s. Our speed beside it:")
    for way, values in ratios.items():
        print(f"  {way:3} {statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})")


def main() -> None:
    cases = {"shared": shared, "large": large, "small": small}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", help=", ".join(cases))
    parser.add_argument("--gigabytes", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.cases) - cases.keys():
        parser.error(f"there is no case {unknown.pop()}")
    for name in options.cases or cases:
        with tempfile.TemporaryDirectory(prefix="towline-data-") as folder, as_scratch(folder):
            cases[name](Path(folder), options)
        print(f"  load average {os.getloadavg()[0]:.1f}", flush=True)


@contextlib.contextmanager
def as_scratch(folder: str) -> Iterator[None]:
    """Brokers and pilots work below the folder, by which `family` knows them."""
    before = tempfile.gettempdir()
    os.environ["TMPDIR"] = tempfile.tempdir = folder
    try:
        yield
    finally:
        os.environ["TMPDIR"] = tempfile.tempdir = before


if __name__ == "__main__":
    main()
