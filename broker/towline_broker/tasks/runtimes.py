"""What the tasks that have ended say of their group's run time."""

from collections.abc import Iterable
from typing import NamedTuple

_MEMORY = 20


class Runtimes(NamedTuple):
    samples: int = 0
    typical: float = 0.0
    longest: float = 0.0

    def after(self, runtimes: Iterable[float]) -> "Runtimes":
        samples, typical, longest = self
        for runtime in runtimes:
            samples += 1
            typical += (runtime - typical) / min(samples, _MEMORY)
            longest = max(longest, runtime)
        return Runtimes(samples, typical, longest)
