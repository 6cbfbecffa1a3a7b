"""What a container needs of the node's GPU driver, for runtimes that do not bring it along themselves."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Mapping
from pathlib import Path

from towline_containers.calls import START_SECONDS, locate, run

# Apptainer's choice, so that all runtimes agree.
DRIVER_FOLDER = "/.singularity.d/libs"
_LIBRARY = re.compile(r"^\s*(lib(?:cuda|cudadebugger|nvidia-[\w-]+|nvcuvid|nvoptix)\.so\S*) \(.*64.*\) => (.+)$", re.M)


def is_amd() -> bool:
    return os.path.exists("/dev/kfd") and not os.path.exists("/dev/nvidiactl")


def device_files() -> list[str]:
    patterns = ("/dev/kfd", "/dev/dri/*") if is_amd() else ("/dev/nvidia*", "/dev/nvidia-caps/*")
    return sorted(path for pattern in patterns for path in glob.glob(pattern) if not os.path.isdir(path))


def driver_files(environ: Mapping[str, str]) -> dict[str, str]:
    """NVIDIA's libraries and nvidia-smi: their paths on the node, by their paths in a container."""
    smi = locate("nvidia-smi", environ)
    ldconfig = locate("ldconfig", {"PATH": f"{environ.get('PATH', os.defpath)}:/sbin:/usr/sbin"})
    if not (smi and ldconfig):
        return {}
    libraries = _LIBRARY.findall(run([ldconfig, "-p"], {}, Path("/"), START_SECONDS).stdout)
    # The linker takes the first of a name.
    return {f"{DRIVER_FOLDER}/{name}": path for name, path in [("nvidia-smi", smi), *reversed(libraries)]}


def with_driver_paths(env: Mapping[str, str], *names: str) -> dict[str, str]:
    return {**env, **{name: ":".join(filter(None, (env.get(name), DRIVER_FOLDER))) for name in names}}


def own_devices(env: Mapping[str, str]) -> list[str]:
    return [device for device in env.get("CUDA_VISIBLE_DEVICES", "").split(",") if device]


def renumbered(env: Mapping[str, str]) -> dict[str, str]:
    """For a container that is given only its own devices, where their numbers start again from 0."""
    devices = [str(place) if device.isdigit() else device for place, device in enumerate(own_devices(env))]
    return {**env, "CUDA_VISIBLE_DEVICES": ",".join(devices)} if devices else dict(env)
