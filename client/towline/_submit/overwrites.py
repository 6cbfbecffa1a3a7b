"""Warn where tasks would replace each other's outputs at a URL. Unlike in a folder, nothing there keeps both."""

from collections.abc import Iterator
from itertools import islice
from typing import cast

from towline._submit.bypass import DESTINATION_KEYS, SAMPLED_TASKS
from towline_core.description import Part
from towline_wire.command import Destination
from towline_wire.layout import declares_outputs, output_target, stream_target, url_of
from towline_wire.urls import public


def overwrite_warnings(parts: list[Part]) -> list[str]:
    files: set[str] = set()
    folders: set[str] = set()
    doubts = []
    for task in islice(_destinations(parts), SAMPLED_TASKS):
        urls = set(_urls(task))
        if shared := urls & files:
            return [
                f"several tasks send an output to {public(min(shared))}, where files of one name replace each other. "
                "Put $(Process) in the URL."
            ]
        files |= urls
        if (root := task.get("output_destination")) and not declares_outputs(task):
            if root in folders:
                doubts = [
                    f"several tasks send their files to {public(root)}, where those of one name replace each other. "
                    "Put $(Process) in the URL, or name each task's own files in transfer_output_files."
                ]
            folders.add(root)
    return doubts


def _destinations(parts: list[Part]) -> Iterator[Destination]:
    for part in parts:
        keys = (*DESTINATION_KEYS, "preserve_relative_paths")
        template = {key: part.template[key] for key in keys if part.template.get(key) is not None}
        yield from (cast(Destination, task) for task in part.fill(template))


def _urls(task: Destination) -> Iterator[str]:
    """Of what the submission names. For `folder/`, only the task knows the names."""
    names = task.get("outputs") or [name for name, _ in task.get("remaps") or ()]
    targets = [output_target(name, False, task, _no_folder) for name in names if not name.endswith("/")]
    targets += [stream_target(name, task, _no_folder) for name in (task.get("stdout"), task.get("stderr")) if name]
    return filter(None, (url_of(target, task) for target in targets if target))


def _no_folder(written: str) -> bool:
    return False
