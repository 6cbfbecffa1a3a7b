"""This node's NVIDIA GPUs, described with HTCondor's attributes."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Mapping
from itertools import takewhile
from typing import Any, NamedTuple

from towline_pilot.log import log

_ID = re.compile(r"\d+|(?:GPU|MIG)-\S+")
_MIG_LINE = re.compile(r"\s+MIG (?P<profile>\S*?(?P<gigabytes>\d+)gb\S*) .*\(UUID: (?P<uuid>MIG-[^)]+)\)")
# Each property has HTCondor's present name, and its older one.
_PREFIXES = ("GPUs_", "CUDA")


class Gpu(NamedTuple):
    id: str  # as CUDA_VISIBLE_DEVICES takes it
    properties: dict[str, Any]
    uuid: str | None = None  # if it is a whole card that nvidia-smi lists

    @property
    def kind(self) -> tuple[int, float, str]:
        """Larger is better. Cards of one model may differ by a few MB."""
        properties = self.properties
        gigabytes = round(properties.get("GlobalMemoryMb", 0) / 1024)
        return gigabytes, properties.get("Capability", 0.0), properties.get("DeviceName", "")


class _Card(NamedTuple):
    number: str
    whole: Gpu  # known by its UUID
    slices: list[Gpu]  # under MIG, tasks can use only these


def find_gpus(count: int | None, environ: Mapping[str, str]) -> list[Gpu]:
    """The GPUs that were allocated to us. A given count overrides what is detected, but not which were allocated."""
    if count == 0:
        return []
    cards, allocated = _installed(), _allocated(environ)
    ids = [card.number for card in cards] if allocated is None else allocated
    gpus = list({gpu.id: gpu for name in ids for gpu in _named(name, cards)}.values())
    if count is None:
        return _of_the_best_kind(gpus)
    if not gpus:
        gpus = [gpu for card in cards for gpu in _named(card.number, cards)]
    if not allocated:
        properties = gpus[0].properties if gpus else {}
        gpus += [Gpu(str(len(cards) + extra), properties) for extra in range(count - len(gpus))]
    return sorted(gpus, key=lambda gpu: gpu.kind, reverse=True)[:count]


def common_attributes(gpus: list[Gpu]) -> dict[str, Any]:
    """Only what is true of every one, since a task that matches may get any."""
    if not gpus:
        return {}
    first = min(gpus, key=lambda gpu: gpu.properties.get("GlobalMemoryMb", 0))
    unlike = [gpu for gpu in gpus if gpu.kind != first.kind]
    return {
        prefix + name: value
        for name, value in first.properties.items()
        if all(gpu.properties.get(name) == value for gpu in unlike)
        for prefix in _PREFIXES
    }


def _allocated(environ: Mapping[str, str]) -> list[str] | None:
    """None if nothing limits us. Slurm sets no variable for a job without GPUs, and may not hide them either."""
    if "CUDA_VISIBLE_DEVICES" not in environ:
        return [] if "SLURM_JOB_ID" in environ else None
    # CUDA reads the list up to the first entry that names no device, such as -1 or NoDevFiles.
    return list(takewhile(_ID.fullmatch, map(str.strip, environ["CUDA_VISIBLE_DEVICES"].split(","))))


def _named(name: str, cards: list[_Card]) -> list[Gpu]:
    if not cards:
        return [Gpu(name, {})]
    # Where cards differ, CUDA numbers them fastest first and nvidia-smi does not, so only a UUID is safe.
    numbers_agree = len({card.whole.kind for card in cards}) == 1 and not any(card.slices for card in cards)
    for card in cards:
        if name == card.number or card.whole.id.startswith(name):
            return card.slices or [card.whole._replace(id=name) if numbers_agree else card.whole]
        if slices := [each for each in card.slices if each.id.startswith(name)]:
            return slices[:1]
    # Inside a device cgroup nvidia-smi numbers from 0, whatever the batch system calls the card.
    return [Gpu(name, cards[0].whole.properties if numbers_agree else {})]


def _of_the_best_kind(gpus: list[Gpu]) -> list[Gpu]:
    best = max((gpu.kind for gpu in gpus), default=None)
    if others := ",".join(gpu.id for gpu in gpus if gpu.kind != best):
        log(f"offering only the largest GPUs; for the others, start a pilot with CUDA_VISIBLE_DEVICES={others}")
    return [gpu for gpu in gpus if gpu.kind == best]


def _installed() -> list[_Card]:
    listing = _query("index,uuid,memory.total,name")
    if not listing:
        return []
    # Asked apart, because older drivers refuse a query that names this field.
    capabilities = {number: value for number, value in _query("index,compute_cap") if re.fullmatch(r"\d+\.\d+", value)}
    driver, slices = _driver_properties(), _mig_slices()
    cards = []
    for number, uuid, memory, name in listing:
        properties = {"DeviceName": name, **driver}
        properties |= {"GlobalMemoryMb": int(memory)} if memory.isdecimal() else {}
        properties |= {"Capability": float(capabilities[number])} if number in capabilities else {}
        cards.append(
            _Card(number, Gpu(uuid, properties, uuid), [_slice(line, properties) for line in slices.get(number, ())])
        )
    return cards


def _slice(line: re.Match[str], card: dict[str, Any]) -> Gpu:
    own = {"DeviceName": f"{card['DeviceName']} MIG {line['profile']}", "GlobalMemoryMb": 1024 * int(line["gigabytes"])}
    return Gpu(line["uuid"], card | own)


def _mig_slices() -> dict[str, list[re.Match[str]]]:
    """By the card's number."""
    sections = re.findall(r"^GPU (\d+):.*((?:\n\s+MIG .*)*)", _nvidia_smi("-L"), re.MULTILINE)
    return {number: list(_MIG_LINE.finditer(lines)) for number, lines in sections}


def _driver_properties() -> dict[str, Any]:
    """HTCondor's driver version is the newest CUDA that the driver supports."""
    cuda = re.search(r"CUDA (?:UMD )?Version *: *(\d+)\.(\d+)", _nvidia_smi())
    if not cuda:
        return {}
    major, minor = map(int, cuda.groups())
    return {"DriverVersion": float(f"{major}.{minor}"), "MaxSupportedVersion": 1000 * major + 10 * minor}


def _query(fields: str) -> list[list[str]]:
    """Only the last field may hold commas."""
    listing = _nvidia_smi(f"--query-gpu={fields}", "--format=csv,noheader,nounits")
    rows = ([cell.strip() for cell in line.split(",", fields.count(","))] for line in listing.splitlines())
    return [row for row in rows if len(row) == fields.count(",") + 1 and row[0].isdecimal()]


def _nvidia_smi(*args: str) -> str:
    """It fails when one card is broken, and still lists the others."""
    try:
        return subprocess.run(["nvidia-smi", *args], capture_output=True, timeout=20).stdout.decode(errors="replace")
    except (OSError, subprocess.SubprocessError):
        return ""
