"""Prometheus's text format, version 0.0.4."""

from collections.abc import Mapping
from itertools import accumulate

from towline_broker.monitoring.measures import Histogram

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def gauge(name: str, meaning: str, value: float) -> str:
    return _head(name, "gauge", meaning) + _sample(name, {}, value)


def labelled(name: str, meaning: str, label: str, values: Mapping[str, float]) -> str:
    """A counter if its name says so, and else a gauge."""
    samples = (_sample(name, {label: key}, value) for key, value in values.items())
    return _head(name, "counter" if name.endswith("_total") else "gauge", meaning) + "".join(samples)


def by_site_and_state(name: str, meaning: str, values: Mapping[tuple[str, str], float]) -> str:
    samples = (_sample(name, {"site": site, "state": state}, value) for (site, state), value in values.items())
    return _head(name, "gauge", meaning) + "".join(samples)


def histogram(name: str, meaning: str, measured: Histogram) -> str:
    totals = list(accumulate(measured.counts.copy()))
    bounds = (*map(str, measured.BOUNDS), "+Inf")
    samples = [_sample(f"{name}_bucket", {"le": bound}, total) for bound, total in zip(bounds, totals, strict=True)]
    samples += [_sample(f"{name}_sum", {}, measured.seconds), _sample(f"{name}_count", {}, totals[-1])]
    return _head(name, "histogram", meaning) + "".join(samples)


def _head(name: str, kind: str, meaning: str) -> str:
    return f"# HELP {name} {meaning}\n# TYPE {name} {kind}\n"


def _sample(name: str, labels: Mapping[str, str], value: float) -> str:
    pairs = ",".join(f'{label}="{text.translate(_ESCAPES)}"' for label, text in labels.items())
    return f"{name}{'{' + pairs + '}' if pairs else ''} {value + 0}\n"  # adding makes a number of a truth value
