"""Container runtimes. What nodes import needs only the standard library of Python 3.9."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping

from towline_containers.apptainer import Apptainer
from towline_containers.base import ContainerError, Image, Runtime

__all__ = ["ContainerError", "Image", "Runtime", "find_runtime"]


def find_runtime(environ: Mapping[str, str]) -> Runtime | None:
    """The first runtime on `environ`'s PATH. Whether it works shows when an image is prepared."""
    for name in Apptainer.NAMES:
        program = shutil.which(name, path=environ.get("PATH", os.defpath))
        if program:
            return Apptainer(name, os.path.abspath(program), environ)
    return None
