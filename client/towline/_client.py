"""The connection to a broker, and the ways to submit."""

import os
import weakref
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from towline._api import Api
from towline._bundle import Bundle
from towline._dag.bundle import with_nodes
from towline._dag.files import is_dag
from towline._deliver.courier import remember_on_finish
from towline._deliver.event_log import log_submission
from towline._embedded.personal import ensure_broker
from towline._home import home_folder
from towline._login import Login, checked_login, chosen_login
from towline._submit.commands import Word, checkpointing, describe_command, flexibility
from towline._submit.growing import GrowingBundle
from towline._submit.items import Items
from towline._submit.submission import Describe, Submission
from towline._upstream import Upstream, files_and_outputs, parents_of, waiting
from towline._warnings import warn
from towline_core.description import BundleDescription
from towline_core.errors import InputError

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from towline._executor.engine import Engine
    from towline_core.site import SiteSpec

After = Bundle | Upstream | Iterable[Bundle | Upstream] | None


class Client:
    """With no arguments it uses the environment's login, else the saved one, else the personal broker."""

    # Where no further pilot can join, a task that fits none is an error rather than a warning.
    _is_closed_pool = False

    def __init__(
        self, url: str | Sequence[str] | None = None, token: str | None = None, *, pin: str | None = None
    ) -> None:
        """`url` may name several brokers of one pool, as a list or with commas."""
        self._home = home_folder()
        self._token = token or os.environ.get("TOWLINE_TOKEN")
        self._login = chosen_login(self._home, url if url is None or isinstance(url, str) else _listed(url), token, pin)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Submitted bundles go on. An executor's calls that have not ended are stopped."""
        self._abort_executors()
        if api := self.__dict__.pop("_api", None):
            api.close()

    def submit(
        self,
        command: Sequence[Word],
        *,
        items: Iterable[Any] | None = None,
        count: int | None = None,
        after: After = None,
        cpus: int | None = None,
        memory: str | int | None = None,
        disk: str | int | None = None,
        gpus: float | None = None,
        retry_memory: Sequence[str | int] | None = None,
        env: Mapping[str, str] | None = None,
        secrets: Mapping[str, str] | None = None,
        setup: str | None = None,
        inputs: Sequence[Word | Upstream] | Upstream | None = None,
        outputs: Sequence[Word] | None = None,
        remaps: Mapping[str, Word] | None = None,
        output_destination: str | None = None,
        stdout: Word | None = None,
        stderr: Word | None = None,
        container: Word | None = None,
        mpi_ranks: int | None = None,
        mpi_ranks_per_node: int | None = None,
        max_retries: int | None = None,
        expected_runtime: str | float | None = None,
        max_runtime: str | float | None = None,
        finish_by: str | float | datetime | timedelta | None = None,
        optimize: str | None = None,
        checkpoint_exit_code: int | None = None,
        checkpoint_interval: str | float | None = None,
        checkpoint_files: Sequence[Word] | None = None,
        hold_after_failures: int | None = None,
        duplicate_stragglers: bool = False,
        sites: Sequence[str] | None = None,
        requirements: str | None = None,
        priority: int | None = None,
        name: str | None = None,
        folder: Word = ".",
    ) -> Bundle:
        """One task for each item, or `count` alike. In words and paths, `$(key)` is the item's value.

        An executable given by a relative path is uploaded; any other is looked up on the node. Paths are relative to
        `folder`, where outputs land too. A size without a unit is in MB. The tasks wait until the bundles in `after`
        are done, and those whose `outputs()` are among the `inputs`.
        """
        files, taken = files_and_outputs(inputs)
        parents, paired = parents_of(after, taken, self._urls)
        listed = Items(items, paired if items is None and count is None else count)
        settings = {
            "cpus": cpus,
            "memory": memory,
            "disk": disk,
            "gpus": gpus,
            "mpi_ranks": mpi_ranks,
            "mpi_ranks_per_node": mpi_ranks_per_node,
            "retry_memory": retry_memory,
            "max_runtime": max_runtime,
            "sites": sites,
            "env": env,
            "secrets": secrets,
            "setup": setup,
            "checkpointing": checkpointing(checkpoint_exit_code, checkpoint_interval, checkpoint_files),
            "hold_after_failures": hold_after_failures,
            "duplicate_stragglers": duplicate_stragglers or None,
            "remaps": remaps,
            "output_destination": output_destination,
            "inputs": files,
            "upstream": taken or None,
            "outputs": outputs,
            "stdout": stdout,
            "stderr": stderr,
            "container": container,
            "max_retries": max_retries,
            "expected_runtime": expected_runtime,
            "requirements": requirements,
            "priority": priority,
            **flexibility(finish_by, optimize),
        }
        describe = partial(describe_command, command, listed, settings, Path(folder), name)
        bundle = self._submit(waiting(describe, parents, paired), late_values=False)
        bundle._items = listed.given
        return bundle

    def submit_file(
        self,
        path: Word,
        macros: Mapping[str, object] | None = None,
        *,
        after: After = None,
        allow_commands: bool = False,
    ) -> Bundle:
        """An HTCondor submit file, or a DAG. Relative paths start in the current folder, as under `condor_submit`."""
        if is_dag(os.fspath(path)):
            from towline._dag.starting import submit_dag  # the parser is large, and most commands have no use for it

            if after:
                raise InputError("a DAG cannot wait for other bundles", fix="Call their wait() first.")
            texts = {name: str(value) for name, value in (macros or {}).items()}
            return submit_dag(self, os.fspath(path), texts, allow_commands)
        describe = waiting(file_describer(path, macros, allow_commands), *parents_of(after, [], self._urls))
        return self._submit(describe, late_values=True)

    def executor(
        self,
        *,
        cpus: int | None = None,
        memory: str | int | None = None,
        disk: str | int | None = None,
        gpus: float | None = None,
        python: Word | None = None,
        setup: str | None = None,
        container: Word | None = None,
        env: Mapping[str, str] | None = None,
        secrets: Mapping[str, str] | None = None,
        inputs: Sequence[Word] | None = None,
        max_runtime: str | float | None = None,
        sites: Sequence[str] | None = None,
        requirements: str | None = None,
        priority: int | None = None,
        name: str = "executor",
    ) -> "Executor":
        """A `concurrent.futures.Executor` whose calls run in the pool. The resources are those of each call.

        `python` names the interpreter on the nodes, or in the container. The rest is as for `submit`.
        """
        # Few programs need these, and they load cloudpickle.
        from towline._executor.bundle import CallBundle, describe_worker
        from towline._executor.engine import Engine
        from towline._executor.executor import PoolExecutor

        settings = {"cpus": cpus, "memory": memory, "disk": disk, "gpus": gpus, "max_runtime": max_runtime}
        surroundings = {"setup": setup, "container": container, "env": env, "secrets": secrets, "inputs": inputs}
        placing = {"sites": sites, "requirements": requirements, "priority": priority}
        worker = describe_worker(os.fspath(python) if python else None, {**settings, **surroundings, **placing}, name)
        bundle = CallBundle.start(self._api, self._home, worker, self._site_paths)
        engine = Engine(bundle, self._tend, is_closed_pool=self._is_closed_pool)
        self._engines.add(engine)
        return PoolExecutor(engine)

    def bundle(self, number: int) -> Bundle:
        """One that was submitted before, by any process."""
        bundle = self._bundle(number, self._api.get(f"bundles/{number:d}")["count"])
        return with_nodes(bundle, drives=self._is_closed_pool)

    @cached_property
    def _api(self) -> Api:
        if self._login:
            return Api(self._login)
        return Api(self._personal_login(), self._personal_login)

    def _urls(self) -> list[str]:
        return self._api.login.urls

    @cached_property
    def _engines(self) -> "weakref.WeakSet[Engine]":
        return weakref.WeakSet()

    def _abort_executors(self) -> None:
        for engine in list(self._engines):
            engine.abort("the client was closed before the executor's calls had ended")

    def _tend(self) -> None:
        """A pool that has a pilot of its own keeps it alive."""

    def _personal_login(self) -> Login:
        login = ensure_broker(self._home)
        return checked_login(login.url, self._token, login.pin, login.source) if self._token else login

    def _bundle(self, number: int, count: int) -> Bundle:
        return Bundle(self._api, self._home, number, count)

    def _open(self, name: str | None, **terms: Any) -> GrowingBundle:
        """`terms` are those of `GrowingBundle.open`."""
        return GrowingBundle.open(self._api, self._home, name=name, **{"sites": self._site_paths, **terms})

    def _site_paths(self, own: Iterable["SiteSpec"] = ()) -> dict[str, Sequence[str]]:
        """The `shared_paths` of the sites in use, and of a run's own, which are in use only once it has tasks."""
        listed = {site["name"]: site.get("shared_paths", ()) for site in self._api.get("sites")}
        return listed | {spec.name: spec.shared_paths for spec in own}

    def _submit(self, describe: Describe, *, late_values: bool) -> Bundle:
        with Submission(describe, late_values=late_values, sites=self._site_paths) as submission:
            submission.send(self._api)
            misfit = submission.misfit()
            if misfit and self._is_closed_pool:
                raise misfit
            bundle = self._publish(submission)
        if misfit:
            warn(str(misfit))
        return bundle

    def _publish(self, submission: Submission, notes: dict[str, Any] | None = None) -> Bundle:
        description = submission.description
        for warning in description.warnings:
            warn(warning)
        submission.publish(notes)
        remember_on_finish(self._home, submission.key, description)
        try:
            log_submission(description, submission.number)
        except OSError as error:
            warn(f"cannot write the event log {error.filename}: {error.strerror}")
        bundle = self._bundle(submission.number, description.count)
        bundle._key = submission.key
        return bundle


def _listed(urls: Sequence[str]) -> str:
    text = ",".join(map(str, urls))
    if not text:
        raise InputError("the list of brokers' URLs is empty", fix="Pass None for the saved login.")
    return text


def file_describer(path: Word, macros: Mapping[str, object] | None, allow_commands: bool) -> Describe:
    # The parser is large, and most commands have no use for it.
    from towline_core.submit import read_submit_file

    texts = {name: str(value) for name, value in (macros or {}).items()}

    @cache
    def describe(number: int) -> BundleDescription:
        description = read_submit_file(Path(path), number=number, macros=texts, allow_commands=allow_commands)
        description.name = description.name or os.path.basename(path)
        return description

    return describe
