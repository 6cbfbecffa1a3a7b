"""Container runtimes. What nodes import needs only the standard library of Python 3.9."""

from __future__ import annotations

from collections.abc import Mapping

from towline_containers.apptainer import Apptainer
from towline_containers.base import ContainerError, Image, Runtime

__all__ = ["ContainerError", "Image", "Runtime", "find_runtime"]


def find_runtime(environ: Mapping[str, str]) -> Runtime | None:
    """The first runtime on `environ`'s PATH. Whether it works shows when an image is prepared."""
    return Apptainer.find(environ)
