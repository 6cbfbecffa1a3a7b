"""Users' regular expressions, run by RE2 and paid for from the budget. A backtracking engine could be stalled."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from towline_core.classad.limits import Budget
from towline_core.classad.values import to_bytes

_MEMORY = 1 << 20
_SEARCH_STEPS = 10
_REFUSAL_STEPS = 10_000
_CLASS_STEPS = 10_000
# At worst a search visits every instruction for every character.
_VISITS_PER_STEP = 64

_REPEAT_COUNT = re.compile(r"(\d{1,4})\}|\{(\d{1,4}),\}")
_LAYOUT = re.compile(r"(\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]])*+\]?)|\s+|#[^\n]*", re.ASCII | re.DOTALL)


@dataclass(frozen=True, slots=True)
class Regex:
    compiled: Any
    size: int

    def search(self, budget: Budget, text: bytes, start: int = 0) -> list[tuple[int, int]] | None:
        """The spans of the first match and of its groups. A group that took no part spans (-1, -1)."""
        groups = 1 + self.compiled.groups
        budget.spend(_SEARCH_STEPS + groups + self.size * (len(text) - start) * (1 + groups // 16) // _VISITS_PER_STEP)
        found = self.compiled.search(text, start)
        return [found.span(group) for group in range(groups)] if found else None


def compile_regex(budget: Budget, pattern: str, options: str) -> Regex | None:
    """None if RE2 refuses the pattern. A cached pattern costs the same, so that results never depend on the cache."""
    budget.spend(len(pattern))
    if "{" in pattern or "\\" in pattern:
        # RE2 expands counted repeats and Unicode classes before it checks its memory limit.
        repeats = sum(int(most or least) for most, least in _REPEAT_COUNT.findall(pattern))
        budget.spend(repeats + _CLASS_STEPS * pattern.lower().count("\\p"))
    regex = _compile(pattern, "".join(flag for flag in "imsx" if flag in options))
    budget.spend(regex.size if regex else _REFUSAL_STEPS)
    return regex


@lru_cache(maxsize=128)
def _compile(pattern: str, flags: str) -> Regex | None:
    import re2  # Loading it takes longer than most commands need to finish.

    if "x" in flags:
        pattern = _LAYOUT.sub(lambda found: found[1] or "", pattern)
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.log_errors = False
    options.max_mem = _MEMORY
    options.case_sensitive = "i" not in flags
    options.dot_nl = "s" in flags
    try:
        compiled = re2.compile(b"(?m)" * ("m" in flags) + to_bytes(pattern), options)
    except (re2.error, UnicodeDecodeError):
        return None
    return Regex(compiled, compiled.programsize)
