"""The macros that no line defines: items, counters, and facts about the submission."""

import platform
import time
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

from towline_core.submit.columns import Columns
from towline_core.submit.items import Items
from towline_core.submit.macros import Expander, Variables
from towline_core.submit.state import State


def builtin_macros(path: Path) -> dict[str, str]:
    now = time.time()
    year, month, day = time.strftime("%Y %m %d", time.localtime(now)).split()
    system, machine = platform.system(), platform.machine()
    return {
        "submit_file": str(path),
        "submit_time": str(int(now)),
        "year": year,
        "month": month,
        "day": day,
        "opsys": {"Darwin": "MACOS"}.get(system, system.upper()),
        "arch": {"x86_64": "X86_64", "AMD64": "X86_64"}.get(machine, machine),
        "islinux": str(int(system == "Linux")),
        "iswindows": str(int(system == "Windows")),
        "item": "",
    }


def task_expander(state: State, items: Items, repeats: int, first: int) -> Expander:
    """An expander for a queue statement whose tasks are numbered from `first`, `repeats` of them for each item."""
    columns = Columns(first, repeats * len(items.indexes))

    def per_item(values: Sequence[str]) -> str:
        if repeats == 1 or len(values) == 1:
            return columns.add(values)
        return columns.add([value for value in values for _ in range(repeats)])

    @cache
    def step() -> str:
        if first == 0 and len(items.indexes) == 1:
            return columns.index
        return columns.add(list(map(str, range(repeats))) * len(items.indexes))

    @cache
    def item_index() -> str:
        if items.indexes == range(first, first + columns.count):
            return columns.index
        return per_item(list(map(str, items.indexes)))

    def index() -> str:
        return columns.index

    counters: Variables = {"process": index, "procid": index, "step": step, "row": item_index, "itemindex": item_index}
    variables = {name: cache(partial(per_item, values)) for name, values in items.columns.items()}
    return Expander(state, columns, variables, counters)
