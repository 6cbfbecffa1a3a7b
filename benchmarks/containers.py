"""What does a task in a container cost, beside the runtime's own start?

python benchmarks/containers.py [--tasks N] [--rounds N] [--image FOLDER]

It measures each runtime that works for this user. The default image is made of this machine's static busybox.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import towline
from towline_containers import Image, find_runtime, janitor
from towline_containers.store.trees import furnish


def busybox_image(root: Path) -> Path:
    (furnish(root) / "bin").mkdir()
    shutil.copy(shutil.which("busybox") or sys.exit("Install a static busybox, or give --image."), root / "bin")
    for name in ("sh", "true"):
        (root / "bin" / name).symlink_to("busybox")
    return root


def own_start(image: Image) -> list[str]:
    """The shortest command by which the runtime runs this image here: no mounts, variables or shell."""
    launcher = image.launcher
    if image.runtime == "charliecloud":
        return [*launcher.program, str(launcher.root), "--", "/bin/true"]
    if image.runtime == "podman":
        return [*launcher.program, "--rm", "--network=host", "--rootfs", launcher.root, "/bin/true"]
    if image.runtime == "docker":
        return [*launcher.program, "--network=host", launcher.image, "/bin/true"]
    return [launcher.program.path, "--silent", "exec", *launcher.flags, launcher.path, "/bin/true"]


def own_ms(image: Image, tasks: int) -> float:
    argv, launcher = own_start(image), image.launcher
    environ = getattr(launcher, "environ", None) or launcher.program.environ
    began = time.perf_counter()
    for _ in range(tasks):
        subprocess.run(argv, env=environ, cwd="/", stdin=subprocess.DEVNULL, check=True)
    return (time.perf_counter() - began) / tasks * 1000


def towline_ms(pool: towline.Client, root: Path, tasks: int) -> float:
    """From before the submission until the broker has committed the last result, on one slot."""
    began = time.perf_counter()
    status = pool.submit(["/bin/true"], count=tasks, container=f"file://{root}").wait()
    if status.states != {"done": tasks}:
        raise SystemExit(f"not every task is done: {status.states}")
    return (time.perf_counter() - began) / tasks * 1000


def measure(name: str, root: Path, cache: Path, tasks: int, rounds: int) -> None:
    os.environ["TOWLINE_RUNTIME"] = name
    image = find_runtime(os.environ).prepare(str(root), cache)
    with towline.local(cpus=1) as pool:
        towline_ms(pool, root, 1)  # prepares the image
        # Interleaved, because a shared machine's speed drifts.
        pairs = [(own_ms(image, tasks), towline_ms(pool, root, tasks)) for _ in range(rounds)]
    own, ours = (statistics.median(each) for each in zip(*pairs, strict=True))
    differences = sorted(ours - own for own, ours in pairs)
    ratio = statistics.median(ours / own for own, ours in pairs)
    spread = f"{statistics.median(differences):+.1f} ({differences[0]:+.1f} to {differences[-1]:+.1f})"
    print(f"{name:14}{own:10.1f}{ours:10.1f}{ratio:8.2f}   {spread}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tasks", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--image", type=Path, help="a root folder that has /bin/true")
    options = parser.parse_args()
    janitor.hire(os.environ)
    began = time.perf_counter()
    runtime = find_runtime(os.environ) or sys.exit("No container runtime works here.")
    print(f"Finding {', '.join(runtime.names)} took {(time.perf_counter() - began) * 1000:.0f} ms.")
    print(f"Milliseconds per /bin/true: median of {options.rounds} rounds of {options.tasks}")
    print(f"{'':14}{'own start':>10}{'Towline':>10}{'ratio':>8}   difference")
    with tempfile.TemporaryDirectory() as folder:
        root = options.image.absolute() if options.image else busybox_image(Path(folder, "root"))
        # Shifter runs no folders.
        for name in [name for name in runtime.names if name != "shifter"]:
            measure(name, root, Path(folder, name), options.tasks, options.rounds)
    print(f"Load average: {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
