"""This node's NVIDIA GPUs, described with HTCondor's attributes."""

from __future__ import annotations

import contextlib
import re
import subprocess
from collections.abc import Mapping
from typing import Any, NamedTuple


class Gpu(NamedTuple):
    id: str  # as CUDA_VISIBLE_DEVICES takes it
    attributes: dict[str, Any]


def find_gpus(count: int | None, environ: Mapping[str, str]) -> list[Gpu]:
    """The GPUs that were allocated to us. A given count overrides what is detected."""
    if count == 0:
        return []
    installed = _query_gpus()
    visible = environ.get("CUDA_VISIBLE_DEVICES")
    ids = list(installed) if visible is None else re.findall(r"(?<![-\w])(?:\d+|(?:GPU|MIG)-[^,\s]+)", visible)
    if count is not None:
        unnamed = [str(number) for number in range(count) if str(number) not in ids]
        ids = (ids + unnamed)[:count]
    any_installed: dict[str, Any] = next(iter(installed.values()), {})
    return [Gpu(name, installed.get(name, any_installed)) for name in ids]


def _query_gpus() -> dict[str, dict[str, Any]]:
    gpus = {}
    with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
        listing = _nvidia_smi("--query-gpu=index,compute_cap,memory.total,name", "--format=csv,noheader,nounits")
        driver = _driver_attributes()
        for line in listing.splitlines():
            index, capability, memory, name = line.split(", ", 3)
            own = {"GPUs_Capability": float(capability), "GPUs_GlobalMemoryMb": int(memory), "GPUs_DeviceName": name}
            gpus[index] = {**own, **driver}
    return gpus


def _driver_attributes() -> dict[str, Any]:
    """HTCondor's driver version is the newest CUDA that the driver supports."""
    cuda = re.search(r"CUDA (?:UMD )?Version *: *(\d+)\.(\d+)", _nvidia_smi())
    if not cuda:
        return {}
    major, minor = map(int, cuda.groups())
    return {"GPUs_DriverVersion": float(f"{major}.{minor}"), "GPUs_MaxSupportedVersion": 1000 * major + 10 * minor}


def _nvidia_smi(*args: str) -> str:
    return subprocess.run(["nvidia-smi", *args], capture_output=True, text=True, timeout=20, check=True).stdout
