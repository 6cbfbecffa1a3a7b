"""For a dry run: what each node would submit, if all succeeded."""

from collections.abc import Callable, Iterator

from towline._dag.describing import describe, read_subdag
from towline._dag.files import Plan
from towline_core.dag.memory import Memory
from towline_core.dag.model import Dag
from towline_core.dag.scheduler import Scheduler
from towline_core.dag.scope import LiveNode
from towline_core.description import BundleDescription
from towline_core.errors import InputError


def rehearse(dag: Dag, plan: Plan, warn: Callable[[str], None]) -> Iterator[tuple[str, BundleDescription]]:
    """A node whose file is not there yet is left out, since an earlier node may make it."""
    errors: list[InputError] = []

    def read_inner(live: LiveNode) -> Dag:
        try:
            inner = read_subdag(live) if _has_its_file(live) else Dag("", live.folder)
        except InputError as error:
            errors.append(error)
            raise
        for warning in inner.warnings:
            warn(warning)
        return inner

    scheduler = Scheduler(dag, Memory(), read_inner)
    while scheduler.top.returned is None and not errors:
        due, scheduler.scripts = scheduler.scripts, []
        for scripted in due:
            if scripted.script:
                scheduler.script_ended(scripted, 0)
        while live := scheduler.take_ready():
            if _has_its_file(live):
                yield live.full_name, describe(live, 1, plan)
            scheduler.tasks_ended(live, 0)
    if errors:
        raise errors[0]


def _has_its_file(live: LiveNode) -> bool:
    return not isinstance(live.node.source, str) or (live.folder / live.node.source).exists()
