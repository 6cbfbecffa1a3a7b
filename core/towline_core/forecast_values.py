"""The columns of a forecast: what a header calls them, their units, and their numbers in any country's spelling."""

import re
import unicodedata
from collections.abc import Sequence

from towline_core.forecast_times import Cell

_NAMES = {
    "time": re.compile(r"(start ?)?(time|time ?stamp|date ?time|date and time)( utc| gmt| local| iso ?(8601)?)?"),
    "date": re.compile(r"date|day"),
    "carbon": re.compile(r"(grid )?(carbon|co2e?|co2eq|carbon ?intensity|co2 ?intensity|intensity)"),
    "price": re.compile(r"(energy |electricity )?price"),
    "renewable": re.compile(r"(on ?site )?renewables?( supply| power)?"),
}
_OWN_UNITS = {"carbon": "g/kWh", "price": "per kWh", "renewable": "W"}
_MASSES = {"g": 1.0, "kg": 1e3, "t": 1e6, "lb": 453.59237, "lbs": 453.59237}
_KWH = {"k": 1.0, "m": 1e3}
_WATTS = {"w": 1.0, "watts": 1.0, "kw": 1e3, "mw": 1e6}
_CENTS = ("c", "ct", "cent", "cents", "p", "pence", "¢")
_BOUNDS = {"carbon": (0.0, 5000.0), "price": (-1e6, 1e6), "renewable": (0.0, 1e11)}

_AMOUNT = re.compile(r"(?P<sign>[-+]?) ?(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)(?P<power>e[-+]?\d+)? ?(?P<unit>.*)")
_EITHER_WAY = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = {mark: re.compile(rf"(\d*|\d{{1,3}}([{other}' ]\d{{3}})+)([{mark}]\d*)?") for mark, other in (".,", ",.")}


def meaning(heading: str) -> tuple[str, str] | None:
    """The column that a header's cell names, and the rest of that cell, which may give a unit."""
    words = re.findall(r"[^\W_]+|[%$€£¥¢]", _plain(heading))
    for count in range(len(words), 0, -1):
        for name, pattern in _NAMES.items():
            if pattern.fullmatch(" ".join(words[:count])):
                rest = " ".join(words[count:])
                is_bracketed = re.fullmatch(r"[^(\[]+[(\[].*[)\]]", heading.strip())
                is_share = name == "renewable" and re.search("%|percent|share", rest)
                is_unit = not rest or is_bracketed or _factor(name, rest) is not None
                return (name, rest) if is_unit and not is_share else None
    return None


def read_values(name: str, heading: Cell, cells: Sequence[Cell], decimal_mark: str | None) -> list[float | None]:
    """In g/kWh, per kWh or W. None for a blank cell."""
    _, unit = meaning(heading.text) or (name, "")
    factor = _factor(name, unit)
    if factor is None:
        raise heading.error("has a unit that is not known", f"Give {name} in {_OWN_UNITS[name]}.")
    return [_value(name, cell, factor, decimal_mark) if cell.text else None for cell in cells]


def decimal_mark_of(cells: Sequence[Cell], separator: str) -> str | None:
    """As the first number shows that leaves no doubt. Failing that, as far as the separator tells."""
    numbers = [amount["digits"] for cell in cells if (amount := _amount(cell))]
    for digits in numbers:
        if len(marks := [mark for mark, pattern in _GROUPED.items() if pattern.fullmatch(digits)]) == 1:
            return marks[0]
    usual, other = (",", ".") if separator == ";" else (".", ",")
    return None if any(other in digits for digits in numbers) else usual


def _value(name: str, cell: Cell, factor: float, decimal_mark: str | None) -> float:
    wrong = cell.error(f"is not a number for {name}", f"Write it like 120 or 0.25, in {_OWN_UNITS[name]}.")
    amount = _amount(cell)
    own_factor = amount and _factor(name, amount["unit"])
    if not (amount and own_factor):
        raise wrong
    digits = amount["digits"]
    if decimal_mark is None and _EITHER_WAY.fullmatch(digits):
        raise cell.error("may be a thousand times more or less", "Write it without a separator for thousands.")
    mark = next((each for each in (decimal_mark or ".", ".", ",") if _GROUPED[each].fullmatch(digits)), None)
    if mark is None:
        raise wrong
    plain = re.sub(rf"[^\d{mark}]", "", digits).replace(",", ".")
    value = float(amount["sign"] + plain + (amount["power"] or "")) * (factor if own_factor == 1 else own_factor)
    least, most = _BOUNDS[name]
    if not least <= value <= most:
        raise cell.error(f"is out of range for {name}", f"Give {least:,.0f} to {most:,.0f}, in {_OWN_UNITS[name]}.")
    return value


def _amount(cell: Cell) -> re.Match[str] | None:
    """A spreadsheet's format for money adds a symbol, and may put a negative amount in brackets."""
    text = re.sub("[$€£¥]", "", _plain(cell.text)).strip()
    return _AMOUNT.fullmatch(re.sub(r"^\((.*)\)$", r"-\1", text))


def _factor(name: str, unit: str) -> float | None:
    """What turns this unit into ours."""
    words = re.sub(r"co2 ?(eq|e)?|\b(per|in)\b|[/_ ]+", " ", unit).split()
    if not words:
        return 1.0
    if name == "renewable":
        return _WATTS.get(" ".join(words))
    energy = re.fullmatch(r"([km])wh", words[-1])
    per, amount = (_KWH[energy[1]], " ".join(words[:-1])) if energy else (1.0, " ".join(words))
    if name == "carbon":
        return _MASSES[amount] / per if amount in _MASSES else None
    if name == "price" and (amount in _CENTS or re.fullmatch(r"[$€£¥]?|[a-z]{3}", amount)):
        return (0.01 if amount in _CENTS else 1.0) / per
    return None


def _plain(text: str) -> str:
    """Without subscripts, special spaces and the like."""
    return unicodedata.normalize("NFKC", text).lower().replace("\u2212", "-").replace("\u2019", "'").removeprefix("'")
