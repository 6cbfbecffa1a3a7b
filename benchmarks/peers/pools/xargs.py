"""The baseline, which keeps no record of anything."""

import subprocess

from peers.pools import BasePool, printed_by


class Pool(BasePool):
    def start(self, slots: int) -> None:
        self._slots = slots

    def version(self) -> str:
        return printed_by("xargs", "--version")[3]

    def run(self, argv: list[str], count: int) -> None:
        program, argument = [*argv, "x"][:2]
        subprocess.run(
            ["xargs", f"-P{self._slots}", "-n1", program], input=f"{argument}\n".encode() * count, check=True
        )
