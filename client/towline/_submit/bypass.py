"""Which of a part's outputs the node sends on itself, to a URL or into a folder that it shares with the submitter."""

import os
from collections.abc import Iterable, Iterator

from towline._submit.sharing import Sharing, outermost
from towline._submit.staging import Stager, Task
from towline_wire.layout import is_within
from towline_wire.urls import scheme_of

DESTINATION_KEYS = ("initialdir", "in_place", "outputs", "stdout", "stderr", "remaps", "output_destination")
# So many tasks stand for all in where their files go, since a look at a million paths takes long.
SAMPLED_TASKS = 1000


def destinations(task: Task) -> Iterator[tuple[str, str]]:
    """Each key that names where outputs go, with a path or URL as it was written."""
    yield from ((key, task[key]) for key in ("stdout", "stderr", "output_destination") if task.get(key))
    yield from (("remaps", target) for _, target in task.get("remaps") or ())


def shared_for_outputs(tasks: Iterable[Task], stager: Stager, sharing: Sharing, in_place: list[str]) -> list[str]:
    """The folders in which nodes write these tasks' outputs. `in_place` has those that the tasks run in."""
    paths = {path for task in tasks for path in _local_paths(task, stager) if not is_within(path, ["/dev"])}
    if not paths:
        return []
    if in_place and not sharing.roots:
        # No site says what it shares, so the submitter's word stands.
        return outermost([*in_place, *(os.path.dirname(path) for path in paths if not is_within(path, in_place))])
    roots = {path: root for path in paths if (root := sharing.root_of(path))}
    unsafe = {root for path, root in roots.items() if sharing.leads_out(path)}
    return outermost([*in_place, *(set(roots.values()) - unsafe)])


def _local_paths(task: Task, stager: Stager) -> Iterator[str]:
    if task.get("output_destination"):
        return
    folder = stager.initialdir(task)
    if not task.get("in_place") and task.get("outputs") != []:
        yield folder
    for _, written in destinations(task):
        if not scheme_of(written):
            yield os.path.normpath(os.path.join(folder, written))
