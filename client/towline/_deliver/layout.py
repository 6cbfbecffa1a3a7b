"""Where each output lands. A site is not trusted with the submitter's disk, so only the submission decides."""

import os
from functools import partial

from towline._deliver.spelling import local_spelling
from towline_wire.command import Destination
from towline_wire.layout import Target, output_target, stream_target, url_of


def landing(name: str, is_folder: bool, destination: Destination) -> str | None:
    """The path for an entry of a task's archive; None if the submission did not ask for it here."""
    target = output_target(name, is_folder, destination, partial(_is_folder, destination))
    return _path(target, destination) if target else None


def stream_landing(written: str, destination: Destination) -> str | None:
    """The path for `output` or `error`; None if it goes to a URL."""
    return _path(stream_target(written, destination, partial(_is_folder, destination)), destination)


def _path(target: Target, destination: Destination) -> str | None:
    if url_of(target, destination):
        return None
    return os.path.normpath(os.path.join(destination["folder"], target.base, local_spelling(target.below)))


def _is_folder(destination: Destination, written: str) -> bool:
    return written.endswith(os.sep) or os.path.isdir(os.path.join(destination["folder"], written))
