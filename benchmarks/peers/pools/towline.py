"""Towline as it comes: every result is on the broker's disk before the client hears of it."""

import contextlib
import os
import subprocess
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import towline
from peers.pools import ECHO, FIRST_RESULT, BasePool


class Pool(BasePool):
    def start(self, slots: int) -> None:
        self._client = towline.local(cpus=slots)

    def version(self) -> str:
        return version("towline")

    def run(self, argv: list[str], count: int) -> None:
        _finish(self._client.submit(argv, count=count))

    def echo(self, folder: Path, count: int) -> None:
        _finish(self._client.submit([ECHO, "$(Process)"], count=count, stdout="$(Process).txt", folder=folder))

    @contextlib.contextmanager
    def first_command(self, folder: Path, has_server: bool) -> Iterator[list[str]]:
        os.environ["TOWLINE_HOME"] = str(folder / "home")
        for name, output in (("earlier", "earlier.txt"), ("first", FIRST_RESULT)):
            (folder / f"{name}.sub").write_text(f"executable = {ECHO}\narguments = 0\noutput = {output}\nqueue\n")
        if has_server:
            subprocess.run(["towline", "run", "earlier.sub"], cwd=folder, check=True)
        yield ["towline", "run", "first.sub"]
        subprocess.run(["towline", "stop"], check=True)


def _finish(bundle: towline.Bundle) -> None:
    if (states := bundle.wait().states) != {"done": bundle.count}:
        raise RuntimeError(f"not every task is done: {states}")
