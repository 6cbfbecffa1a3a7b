"""Energy, CO2 and cost in tables and CSV, and what to do where they are unknown."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

Row = Mapping[str, Any]

UNKNOWN: Row = {"wh": None, "idle_wh": None, "co2_grams": None, "cost": None, "energy": "unknown", "lacks": []}

# What each figure falls short without.
_NEEDS = {"wh": {"watts"}, "idle_wh": {"watts"}, "co2_grams": {"watts", "carbon"}, "cost": {"watts", "price"}}
_FIXES = {
    "watts": "Energy is unknown where no meter can be read and no watts are stated. Give the site's shapes `watts` and "
    "`gpu_watts`, or set TOWLINE_WATTS and TOWLINE_GPU_WATTS where a pilot has no site.",
    "carbon": "CO2 is unknown where the grid's is not. Give the site `carbon` or a current `forecast`, or set "
    "TOWLINE_CARBON where a pilot has no site.",
    "price": "Cost is unknown where no price is stated. Give the site `energy_price`, or set TOWLINE_ENERGY_PRICE "
    "where a pilot has no site.",
}


class EnergyColumns:
    def __init__(self, rows: Sequence[Row], *, with_idle: bool, for_csv: bool = False) -> None:
        """A table has a column of costs only if some are known."""
        has_cost = for_csv or any(row["cost"] is not None for row in rows)
        self._amounts = ["wh", *["idle_wh"] * with_idle, "co2_grams", *["cost"] * has_cost]
        self._for_csv = for_csv
        self._lacking = {name for row in rows for name in row["lacks"] if has_cost or name != "price"}
        self.header = (*self._amounts, "energy", *["lacks"] * for_csv)

    def cells(self, row: Row) -> list[object]:
        if self._for_csv:
            return [*(_plain(row[name], 6) for name in self._amounts), row["energy"], " ".join(row["lacks"])]
        return [*(_shown(row, name) for name in self._amounts), row["energy"]]

    def advice(self) -> list[str]:
        return [fix for name, fix in _FIXES.items() if name in self._lacking]


def _shown(row: Row, name: str) -> str | None:
    text = _plain(row[name], 4)
    return f">{text}" if text and _NEEDS[name].intersection(row["lacks"]) else text


def _plain(amount: float | None, digits: int) -> str | None:
    """Without an exponent, and never rounded down to 0."""
    return None if amount is None else f"{Decimal(f'{amount:.{digits}g}'):f}"
