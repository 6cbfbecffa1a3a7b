"""NVIDIA's management library, which comes with the driver."""

from __future__ import annotations

import ctypes
from functools import lru_cache

NOT_SUPPORTED, NO_PERMISSION, _INSUFFICIENT_SIZE, _MISSING = 3, 4, 7, 12
_CAUSES = {
    NOT_SUPPORTED: "this GPU does not support it",
    NO_PERMISSION: "this account lacks the right",
    _MISSING: "the driver's libnvidia-ml.so.1 is missing or too old",
}
_MOST_CLOCKS = 1024


class NvmlError(Exception):
    def __init__(self, function: str, code: int) -> None:
        super().__init__(_CAUSES.get(code, f"{function} gave error {code}"))
        self.code = code


class Device:
    """One whole GPU. Any call may block for a while, and raise `NvmlError`."""

    def __init__(self, uuid: str) -> None:
        _initialize()
        self._handle = ctypes.c_void_p()
        _call("nvmlDeviceGetHandleByUUID", uuid.encode(), ctypes.byref(self._handle))

    def joules(self) -> float:
        """Since the driver was loaded."""
        millijoules = ctypes.c_ulonglong()
        _call("nvmlDeviceGetTotalEnergyConsumption", self._handle, ctypes.byref(millijoules))
        return millijoules.value / 1000

    def clocks(self) -> list[int]:
        """In MHz, rising: those that go with the fastest memory clock."""
        memory = max(self._listed("nvmlDeviceGetSupportedMemoryClocks"))
        return sorted(self._listed("nvmlDeviceGetSupportedGraphicsClocks", memory))

    def is_in_use(self) -> bool:
        """Asked with no room for an answer, the library says whether it would have one."""
        try:
            _call("nvmlDeviceGetComputeRunningProcesses", self._handle, ctypes.byref(ctypes.c_uint(0)), None)
        except NvmlError as error:
            return error.code == _INSUFFICIENT_SIZE
        return False

    def lock_clock(self, lowest: int, highest: int) -> None:
        _call("nvmlDeviceSetGpuLockedClocks", self._handle, lowest, highest)

    def unlock_clock(self) -> None:
        _call("nvmlDeviceResetGpuLockedClocks", self._handle)

    def _listed(self, function: str, *arguments: int) -> list[int]:
        count, values = ctypes.c_uint(_MOST_CLOCKS), (ctypes.c_uint * _MOST_CLOCKS)()
        _call(function, self._handle, *arguments, ctypes.byref(count), values)
        if not count.value:
            raise NvmlError(function, NOT_SUPPORTED)
        return values[: count.value]


@lru_cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libnvidia-ml.so.1")


@lru_cache
def _initialize() -> None:
    _call("nvmlInit_v2")


def _call(function: str, *arguments: object) -> None:
    try:
        code = getattr(_library(), function)(*arguments)
    except (OSError, AttributeError):
        code = _MISSING
    if code:
        raise NvmlError(function, code)
