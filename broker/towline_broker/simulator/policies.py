"""The policies that can be compared. Each turns some of the broker's own on, and adds no rule but its clock."""

from typing import NamedTuple


class Policy(NamedTuple):
    learns: bool = False  # lifetimes, staging and queue waits, and duplicates stragglers
    plans: bool = False  # for carbon
    is_thrifty: bool = False  # every task runs at the GPU clock that takes it least energy


RUN_NOW, BOUND = "run-now", "bound"
POLICIES = {
    RUN_NOW: Policy(),
    "efficient": Policy(is_thrifty=True),
    "blind": Policy(plans=True),
    "towline": Policy(learns=True, plans=True),
}
NAMES = (*POLICIES, BOUND)
