"""Turn a part's description into what the broker stores: a template in three sections, and rows."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from towline._submit.bypass import DESTINATION_KEYS, SAMPLED_TASKS, destinations, shared_for_outputs
from towline._submit.checks import check_checkpoint_file, check_distinct, check_output, check_ranks, check_writable
from towline._submit.sharing import outermost
from towline._submit.staging import Placed, Stager, Task, image_kind
from towline_core.description import MAX_GROUPS, Part
from towline_core.duplicates import check_duplicates
from towline_core.errors import InputError
from towline_wire.layout import is_within
from towline_wire.template import Row, is_hole, list_hole, value_hole, varies
from towline_wire.urls import BUILT_IN_SCHEMES, scheme_of

NEEDS = (
    *("cpus", "memory", "disk", "gpus", "mpi_ranks", "expected_runtime", "requirements", "rank", "attributes"),
    *("sites", "priority", "concurrency_limits", "max_materialize", "max_retries", "success_exit_code", "policy"),
    *("mpi_ranks_per_node", "retry_memory", "hold_after_failures", "duplicate_stragglers", "finish_by", "optimize"),
)
_COMMAND = (
    *("args", "env", "inherited_env", "outputs", "mpi_ranks", "max_runtime", "setup"),
    *("checkpointing", "kill_signal", "vacate_time", "upstream"),
)
_DESTINATION = ("stdout", "stderr", "outputs", "remaps", "preserve_relative_paths", "output_destination")
_PLACING = ("initialdir", "in_place", "preserve_relative_paths")

_MOST_BULKY = 16
_MOST_PINNED = 100

OnProblem = Callable[[InputError], None]


@dataclass
class PackedPart:
    template: dict[str, Any]
    first: int
    count: int
    rows: list[Row] | None
    registry_images: list[str]


def refuse(error: InputError) -> None:
    raise error


def pack_part(part: Part, stager: Stager, *, late_values: bool, on_problem: OnProblem) -> PackedPart:
    """`late_values` gives `$$(...)` its meaning in submit files; without it, that is plain text."""
    return _Packer(part, stager, on_problem).pack(late_values)


class _Packer:
    def __init__(self, part: Part, stager: Stager, on_problem: OnProblem) -> None:
        self._part = part
        self._source = part.template
        self._stager = stager
        self._on_problem = on_problem
        self._width = len(part.rows[0]) if part.rows else 0
        self._columns: list[list[Any]] = []
        self._has_own_inputs = False  # large ones, or URLs

    def pack(self, late_values: bool) -> PackedPart:
        source, part = self._source, self._part
        folder = self._derived("initialdir", self._pick("initialdir", "in_place"), self._stager.existing_initialdir)
        self._check_outputs()
        self._check_streams()
        self._check_variety()
        if "mpi_ranks" in source:
            self._guarded("executable", check_ranks, next(self._tasks(self._pick("executable", "mpi_ranks"))))
        images = self._values("container", self._pick("container", "transfer_container", *_PLACING), self._stager.image)
        image = self._hole(images)
        command = {
            **self._pick(*_COMMAND),
            **self._program_and_inputs(),
            "image": image,
            "merge_streams": bool(source.get("stdout")) and source.get("stdout") == source.get("stderr"),
            "folder": self._derived("initialdir", self._pick("initialdir", "in_place"), self._folder_on_node)
            if source.get("in_place")
            else None,
        }
        in_container = self._derived("container", self._pick("container"), lambda task: bool(task.get("container")))
        destination = {**self._pick(*_DESTINATION), "folder": folder}
        in_place = self._folders_in_place()
        has_urls = self._note_output_urls()
        tasks = islice(self._tasks(self._pick(*DESTINATION_KEYS)), SAMPLED_TASKS)
        if shared := shared_for_outputs(tasks, self._stager, self._stager.sharing, in_place):
            destination["shared"] = shared
        command |= self._means() | {"destination": destination if has_urls or shared else None}
        command["binds"] = in_place if in_place and image else None
        places = {
            "shared_paths": outermost([*in_place, *shared, *self._stager.sharing.used]),
            "schemes": self._plugin_schemes(),
            "bulky": self._bulky(command),
            "in_place": bool(in_place),
            "assumes_shared": bool(in_place) and not self._stager.sharing.is_declared(in_place),
            "own_inputs": self._has_own_inputs,
            "checkpoints": "checkpointing" in command,
            "image_kind": image and self._hole(list(map(image_kind, images))),
        }
        traits = {**self._pick(*NEEDS), **places, "destination": command["destination"]}
        self._guarded("duplicate_stragglers", check_duplicates, traits)
        template = {
            "command": {key: value for key, value in command.items() if value is not None},
            "needs": {
                **self._pick(*NEEDS, "hold"),
                **{key: value for key, value in places.items() if value},
                "container": in_container,
            },
            "delivery": {**destination, **self._pick("log", "peers")},
            "late_values": late_values and "$$(" in repr((source, part.rows)),
        }
        urls = {each for each in images if isinstance(each, str) and scheme_of(each) and "$$(" not in each}
        return PackedPart(template, part.first, part.count, self._rows(), sorted(urls)[:_MOST_PINNED])

    def _folders_in_place(self) -> list[str]:
        """Where tasks run without transfers, and where their program lies if that is among the submitter's files."""
        if not self._source.get("in_place"):
            return []
        stager = self._stager
        tasks = [task for task in self._tasks(self._pick("initialdir", "in_place")) if task["in_place"]]
        program = stager.program({**next(self._tasks(self._pick("executable"))), "in_place": True}).name or ""
        programs = [os.path.dirname(program)] if tasks and is_within(program, [stager.folder]) else []
        return outermost([*map(stager.initialdir, tasks), *programs])

    def _note_output_urls(self) -> bool:
        """Says whether there are any."""
        named = self._pick("stdout", "stderr", "remaps", "output_destination")
        if "output_destination" not in named and "://" not in repr((named, varies(named) and self._part.rows)):
            return False
        found = False
        for task in self._tasks(named):
            for key, written in destinations(task):
                if key == "output_destination" or scheme_of(written):
                    self._guarded(key, self._stager.note_url, written)
                    found = True
        return found

    def _means(self) -> dict[str, Any]:
        """Call once every URL has been seen."""
        stager, means = self._stager, {}
        if self._source.get("plugins"):
            means["plugins"] = self._derived(
                "plugins", self._pick("plugins", "initialdir", "container"), stager.plugins
            )
        if "s3" in stager.schemes:
            keys: tuple[str, ...] = ("s3", "initialdir") if self._source.get("s3") else ()
            means["s3"] = self._derived("s3", self._pick(*keys), stager.s3_access)
        if self._source.get("secrets"):
            has_files = varies(self._source["secrets"]) or any(
                "file" in way for way in self._source["secrets"].values()
            )
            keys = ("secrets", "initialdir") if has_files else ("secrets",)
            means["secrets"] = self._derived("secrets", self._pick(*keys), stager.secrets)
        return means

    def _plugin_schemes(self) -> list[str]:
        own = {scheme for task in self._tasks(self._pick("plugins")) for scheme in task.get("plugins") or ()}
        return sorted(self._stager.schemes - {*BUILT_IN_SCHEMES, *own})

    def _bulky(self, command: dict[str, Any]) -> list[str]:
        common = (each for each in (command["image"], *command["inputs"]) if each and not is_hole(each))
        return list(dict.fromkeys(filter(None, map(self._stager.bulky_key, common))))[:_MOST_BULKY]

    def _folder_on_node(self, task: Task) -> str | None:
        return self._stager.initialdir(task) if task["in_place"] else None

    def _program_and_inputs(self) -> dict[str, Any]:
        stager = self._stager
        of_program = self._pick("executable", "transfer_executable", "container", "in_place")
        programs = self._values("executable", of_program, stager.program, Placed(None, []))
        stdins = [Placed(None, [])]
        if self._source.get("stdin"):
            stdins = self._values("stdin", self._pick("stdin", *_PLACING), stager.stdin, Placed(None, []))
        lists = [[placed.inputs for placed in values] for values in (programs, stdins)]
        for entries in self._alike_and_differing(self._source.get("inputs") or []):
            lists.append(self._values("inputs", {**self._pick(*_PLACING), "inputs": entries}, stager.inputs, []))
        return {
            "executable": self._hole([placed.name for placed in programs]),
            "staged": self._hole([bool(placed.inputs) for placed in programs]),
            "stdin": self._hole([placed.name for placed in stdins]),
            "inputs": self._joined(lists),
        }

    @staticmethod
    def _alike_and_differing(entries: Any) -> list[Any]:
        if is_hole(entries):
            return [entries]
        halves = [entry for entry in entries if not varies(entry)], [entry for entry in entries if varies(entry)]
        return [half for half in halves if half]

    def _joined(self, lists: list[list[list[dict[str, str]]]]) -> list[Any]:
        """Each of the lists has inputs for all tasks alike, or for each task. The first kind is stored once."""
        shared = [entry for values in lists if len(values) == 1 for entry in values[0]]
        own = [[*chain(*entries)] for entries in zip(*(values for values in lists if len(values) > 1), strict=True)]
        self._has_own_inputs = any(self._stager.bulky_key(each) for entries in own[:SAMPLED_TASKS] for each in entries)
        for entries in own or [[]]:
            self._guarded("inputs", check_distinct, shared + entries)
        return [*shared, list_hole(self._add_column(own))] if own else shared

    def _check_outputs(self) -> None:
        for task in self._tasks(self._pick("outputs")):
            for name in task.get("outputs") or ():
                self._guarded("outputs", check_output, name)
        for task in self._tasks(self._pick("checkpointing")):
            for name in task.get("checkpointing", {}).get("files") or ():
                self._guarded("checkpointing", check_checkpoint_file, name)

    def _check_streams(self) -> None:
        """For the first task only, which catches the usual mistakes without a look at a million paths."""
        task = next(self._tasks(self._pick("initialdir", "stdout", "stderr", "log", "output_destination")))
        for key in ("log",) if task.get("output_destination") else ("stdout", "stderr", "log"):
            if task.get(key) and (key == "log" or not scheme_of(task[key])):
                path = os.path.normpath(os.path.join(self._stager.initialdir(task), task[key]))
                root = None if key == "log" else self._stager.sharing.root_of(path)
                if root is None or os.path.isdir(root):
                    self._guarded(key, check_writable, path)

    def _check_variety(self) -> None:
        """The broker would refuse too, but only after much work, and without knowing the line."""
        if self._part.count <= MAX_GROUPS:
            return
        for key in (key for key in NEEDS if key != "attributes" and varies(self._source.get(key))):
            if len(set(map(repr, self._part.fill(self._source[key])))) > MAX_GROUPS:
                cause = f"{key} has more than {MAX_GROUPS:,} different values, which is the limit for one bundle"
                self._on_problem(
                    InputError(cause, fix="Let more tasks share a value.", place=self._part.origins.get(key))
                )

    def _pick(self, *keys: str) -> dict[str, Any]:
        return {key: self._source[key] for key in keys if self._source.get(key) is not None}

    def _tasks(self, template: dict[str, Any]) -> Iterator[Task]:
        return self._part.fill(template) if varies(template) else iter([template])

    def _values(
        self, blamed: str, template: dict[str, Any], derive: Callable[[Task], Any], if_wrong: Any = None
    ) -> list[Any]:
        """One value for each task, or a single one if they cannot differ."""
        return [self._guarded(blamed, derive, task, if_wrong) for task in self._tasks(template)]

    def _derived(self, blamed: str, template: dict[str, Any], derive: Callable[[Task], Any]) -> Any:
        return self._hole(self._values(blamed, template, derive))

    def _hole(self, values: list[Any]) -> Any:
        return values[0] if values.count(values[0]) == len(values) else value_hole(self._add_column(values))

    def _guarded(self, blamed: str, step: Callable[[Any], Any], value: Any, if_wrong: Any = None) -> Any:
        try:
            return step(value)
        except InputError as error:
            error.place = self._part.origins.get(blamed)
            self._on_problem(error)
            return if_wrong  # a dry run goes on, to find the other problems

    def _add_column(self, values: list[Any]) -> int:
        self._columns.append(values)
        return self._width + len(self._columns) - 1

    def _rows(self) -> list[Row] | None:
        if not self._columns:
            return self._part.rows
        given = self._part.rows or [()] * self._part.count
        return [[*row, *added] for row, *added in zip(given, *self._columns, strict=True)]
