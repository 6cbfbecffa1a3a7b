"""What a pilot is told of one task."""

from __future__ import annotations

from typing import Literal, TypedDict


class Input(TypedDict):
    name: str  # relative to the task's folder; empty to unpack an archive right there
    digest: str
    kind: Literal["file", "program", "archive"]


class Command(TypedDict, total=False):
    """What a pilot needs to know to run one task."""

    executable: str
    staged: bool  # the executable is one of the inputs
    args: list[str]
    env: dict[str, str]
    inherited_env: dict[str, str]
    inputs: list[Input]
    stdin: str | None
    merge_streams: bool
    outputs: list[str] | None  # None: every new or changed file at the top of the task's folder
    folder: str | None  # run in this folder of the node, and collect no files
    image: str | Input | None  # a URL, a path on the node, or a blob
    mpi_ranks: int | None
    max_runtime: float | None  # seconds
