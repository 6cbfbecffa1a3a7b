"""Get all that a task needs onto the node, on threads, while other tasks run."""

from __future__ import annotations

import base64
import io
import json
import os
import time
from collections.abc import Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from towline_containers import ContainerError, Credentials, Image, Runtime
from towline_pilot.cache_index import CacheIndex, Item
from towline_pilot.connection import Connection
from towline_pilot.holdings import Task
from towline_pilot.sandbox import CachedInput
from towline_pilot.setups import Changes, Setups
from towline_pilot.surroundings import Surroundings
from towline_pilot.transfers.carrier import Carrier, Fetched, Means
from towline_pilot.transfers.retries import TransferError
from towline_pilot.upstream import stage_upstream
from towline_wire.archive import unpack
from towline_wire.command import Command, Input, S3Access
from towline_wire.sync import Payload
from towline_wire.urls import BULKY_BYTES, public, scheme_of

# So long after a URL has failed all its tries, the other tasks that wait for it fail without repeating them.
_SHUNNED_SECONDS = 10.0
_MOST_BULKY = 64
_STAGED_KEYS = ("inputs", "upstream", "image", "setup", "s3", "plugins", "secrets", "checkpoint")


class Staged(NamedTuple):
    inputs: list[CachedInput]
    image: Image | None
    binds: list[str]
    setup: Changes | None
    means: Means | None  # None if the task has none of its own
    secrets: dict[str, str]
    checkpoint: list[bytes | str]  # each archive, or its path


NOTHING_STAGED = Staged([], None, [], None, None, {}, [])


class _Copy(NamedTuple):
    """The facts of a URL's item."""

    fetched: Fetched
    is_program: bool
    good_for: set[tuple[int, int]]  # bundles and attempts: the source is asked again for each new pair


def needs_staging(command: Command) -> bool:
    return any(map(command.get, _STAGED_KEYS))


class Cache:
    """Each input is fetched once however many tasks want it, and never shared between users."""

    def __init__(self, folder: str, runtime: Runtime | None, limit: int, surroundings: Surroundings) -> None:
        self._folder = folder
        self._runtime = runtime
        self._surroundings = surroundings
        self._index = CacheIndex(folder, limit)
        self._setups = Setups(folder)
        self._shunned: dict[tuple[int, int, str], tuple[float, TransferError]] = {}
        self._latest_access: tuple[tuple[int, str], S3Access] | None = None

    def stage(self, task: Task, connection: Connection) -> Staged:
        """Blocks until the task could start. What it was given stays until `release`."""
        command = task.command
        means = self._means(task, connection)
        carrier = Carrier(means, self._folder, lambda: not task.stopping)
        inputs = [self._input(task, each, connection, carrier) for each in command.get("inputs", ())]
        if command.get("upstream"):
            inputs += stage_upstream(task, self._index, connection, lambda each: self._blob(task, each, connection))
        wanted = command.get("image")
        image = self._image(task, wanted, connection, carrier) if wanted else None
        binds = self._surroundings.binds(command) if image else []
        setup = None
        if command.get("setup"):
            env = self._surroundings.before_setup(command, is_bare=image is None)
            setup = self._setups.changes_for(task, env, image, binds)
        digest = command.get("secrets")
        secrets = _secret(task, digest, connection) if digest else {}
        checkpoint = [self._archive(task, payload, connection) for payload in command.get("checkpoint", ())]
        return Staged(inputs, image, binds, setup, means, secrets, checkpoint)

    def release(self, task: Task) -> None:
        self._index.release(task.grant)

    def bulky(self) -> dict[str, float]:
        """The digests and URLs of the large inputs, and of the images, that are here now, and how long each took."""
        return dict(islice(self._index.labels().items(), _MOST_BULKY))

    def _means(self, task: Task, connection: Connection) -> Means:
        own: Mapping[str, Input] = task.command.get("plugins") or {}
        if own and task.command.get("image"):
            raise TransferError("its own transfer plugins would run outside its container")
        plugins = {scheme: self._blob(task, blob["digest"], connection).path for scheme, blob in own.items()}
        return {"plugins": {**self._surroundings.plugins, **plugins}, "s3": self._access(task, connection)}

    def _access(self, task: Task, connection: Connection) -> S3Access:
        digest, latest = task.command.get("s3"), self._latest_access
        if not digest:
            return {}
        if latest is None or latest[0] != (task.owner, digest):
            latest = self._latest_access = (task.owner, digest), _secret(task, digest, connection)
        return latest[1]

    def _input(self, task: Task, wanted: Input, connection: Connection, carrier: Carrier) -> CachedInput:
        kind: str = wanted["kind"]
        if "url" in wanted:
            item = self._url(task, wanted["url"], carrier)
            kind = "archive" if item.facts.fetched.is_archive else "program" if item.facts.is_program else kind
        else:
            item = self._blob(task, wanted["digest"], connection)
        return wanted["name"], kind, item.path, item.seal

    def _archive(self, task: Task, payload: Payload, connection: Connection) -> bytes | str:
        if "digest" in payload:
            return self._blob(task, payload["digest"], connection).path
        return base64.b64decode(payload["data"])

    def _blob(self, task: Task, digest: str, connection: Connection, suffix: str = "") -> Item:
        def make(path: str, old: Item | None) -> Item:
            if old:
                return old
            with open(path, "w+b") as file:
                connection.download(task.grant, digest, file, lambda: not task.stopping)
            return Item(path, _if_bulky(path, digest))

        return self._index.hold(task.grant, (task.owner, digest, suffix), make, suffix)

    def _url(self, task: Task, url: str, carrier: Carrier, suffix: str = "") -> Item:
        occasion = task.grant[0], task.attempt

        def make(path: str, old: Item | None) -> Item:
            if old and occasion in old.facts.good_for:
                return old
            unless = old.facts.fetched.version if old else None
            fetched = self._fetch((*occasion, url), partial(carrier.fetch, url, path, unless))
            if fetched is None:
                assert old
                old.facts.good_for.add(occasion)
                return old
            is_program = bool(os.stat(path).st_mode & 0o100)
            return Item(path, _if_bulky(path, public(url)), _Copy(fetched, is_program, {occasion}))

        # Other credentials may come with another endpoint.
        access = task.command.get("s3") if scheme_of(url) == "s3" else None
        return self._index.hold(task.grant, (task.owner, url, access, suffix), make, suffix)

    def _fetch(self, key: tuple[int, int, str], fetch: partial[Fetched | None]) -> Fetched | None:
        until, earlier = self._shunned.get(key, (0.0, None))
        if earlier and time.monotonic() < until:
            raise TransferError(str(earlier), blames_node=earlier.blames_node)
        try:
            return fetch()
        except TransferError as error:
            if error.passing:
                now = time.monotonic()
                recent = {key: each for key, each in self._shunned.items() if each[0] > now}
                self._shunned = {**recent, key: (now + _SHUNNED_SECONDS, error)}
            raise

    def _image(self, task: Task, wanted: str | Input, connection: Connection, carrier: Carrier) -> Image:
        runtime, shared = self._runtime, self._surroundings.image_cache
        if runtime is None:
            raise ContainerError("this node has no container runtime", blames_node=True)
        source = wanted if isinstance(wanted, str) else self._image_source(task, wanted, connection, carrier).path
        registered = task.command.get("registered", {}).get(source, {})
        pinned, login = registered.get("pinned", source), registered.get("login")

        def make(path: str, old: Item | None) -> Item:
            if old:
                return old
            credentials = Credentials(**_secret(task, login, connection)) if login else None
            # A folder for each, so that what the runtime makes of the image is counted, and can go.
            os.mkdir(path)
            image = runtime.prepare(pinned, Path(path), shared_cache=shared, credentials=credentials)
            return Item(path, source if scheme_of(source) else None, image)

        image: Image = self._index.hold(task.grant, (task.owner, "image", pinned), make).facts
        return image

    def _image_source(self, task: Task, wanted: Input, connection: Connection, carrier: Carrier) -> Item:
        if "url" in wanted:
            item = self._url(task, wanted["url"], carrier, ".sif")
            if item.facts.fetched.is_archive:
                raise TransferError(f"{public(wanted['url'])} is a folder; an image at a URL must be one file")
            return item
        if wanted["kind"] != "archive":
            return self._blob(task, wanted["digest"], connection, ".sif")

        def make(path: str, old: Item | None) -> Item:
            if old:
                return old
            with open(f"{path}.archive", "w+b") as file:
                os.unlink(file.name)
                connection.download(task.grant, wanted["digest"], file, lambda: not task.stopping)
                file.seek(0)
                unpack(file, path, keep_links=True)
            return Item(path, wanted["digest"])

        return self._index.hold(task.grant, (task.owner, "tree", wanted["digest"]), make, ".image")


def _secret(task: Task, digest: str, connection: Connection) -> Any:
    """It never touches the disk."""
    content = io.BytesIO()
    connection.download(task.grant, digest, content, lambda: not task.stopping)
    return json.loads(content.getvalue())


def _if_bulky(path: str, label: str) -> str | None:
    return label if os.path.getsize(path) >= BULKY_BYTES else None
