"""What the tasks that have ended say of their group's run time."""

from typing import NamedTuple

_MEMORY = 20


class Runtimes(NamedTuple):
    samples: int = 0
    typical: float = 0.0
    longest: float = 0.0

    def after(self, runtime: float) -> "Runtimes":
        typical = self.typical + (runtime - self.typical) / min(self.samples + 1, _MEMORY)
        return Runtimes(self.samples + 1, typical, max(self.longest, runtime))
