"""Recipes for the images that a deployment needs. Nodes never import this."""

from __future__ import annotations

from importlib import resources

SUMMARIES = {
    "broker": "a broker, with its state in the volume /var/lib/towline",
    "pilot": "a pilot, whose tasks run in the same container",
    "mpi": "a base for MPI tasks, with MPICH or Open MPI, a compiler and Python",
}


def recipe(name: str, *, apptainer: bool) -> str | None:
    """A Containerfile or an Apptainer definition, if there is one."""
    file = resources.files(__name__) / f"{name}.{'def' if apptainer else 'Containerfile'}"
    return file.read_text() if file.is_file() else None
