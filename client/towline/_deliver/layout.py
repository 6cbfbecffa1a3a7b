"""Where each output lands. A site is not trusted with the submitter's disk, so only the submission decides."""

import os
from functools import partial

from towline._deliver.spelling import local_spelling
from towline_wire.command import Destination
from towline_wire.layout import UNSENT_STREAMS, Target, output_target, stream_target, url_of


def landing(name: str, is_folder: bool, destination: Destination) -> str | None:
    """The path for an entry of a task's archive; None if the submission did not ask for it here."""
    target = output_target(name, is_folder, destination, partial(_is_folder, destination))
    return _path(target, destination) if target else None


def stream_landing(written: str, destination: Destination) -> str | None:
    """The path for `output` or `error`; None if it goes to a URL."""
    return _path(stream_target(written, destination, partial(_is_folder, destination)), destination)


def unsent_landing(name: str, destination: Destination, task: str) -> str | None:
    """The path for a file that was meant for a URL, and that the node could not send there."""
    stream = name.removeprefix(UNSENT_STREAMS)
    if stream != name:
        written = {"stdout": destination.get("stdout"), "stderr": destination.get("stderr")}.get(stream)
        is_asked = bool(written and not stream_landing(written, destination))
    else:
        is_asked = output_target(name, False, destination, partial(_is_folder, destination)) is not None
    return os.path.join(destination["folder"], "unsent", task, local_spelling(stream)) if is_asked else None


def _path(target: Target, destination: Destination) -> str | None:
    if url_of(target, destination):
        return None
    return os.path.normpath(os.path.join(destination["folder"], target.base, local_spelling(target.below)))


def _is_folder(destination: Destination, written: str) -> bool:
    return written.endswith(os.sep) or os.path.isdir(os.path.join(destination["folder"], written))
