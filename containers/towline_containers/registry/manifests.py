"""From an image's name to the layers and settings of its build for this node."""

from __future__ import annotations

import json
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from towline_containers.base import Config, ContainerError
from towline_containers.references import DIGEST, Reference
from towline_containers.registry.client import digest_of
from towline_containers.trial import parse_variables

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "armv7l": "arm", "i686": "386"}
_DEEPEST_INDEX = 4


class Blob(NamedTuple):
    digest: str
    size: int
    media_type: str


class Manifest(NamedTuple):
    digests: list[str]  # of any indexes that led to it, then its own
    config: Blob
    layers: list[Blob]


def resolve(reference: Reference, fetch: Callable[[str], bytes]) -> Manifest:
    name = reference.digest or reference.tag or ""
    digests = []
    with _understanding(reference):
        for _ in range(_DEEPEST_INDEX):
            content = fetch(name)
            digests.append(digest_of(content))
            document = json.loads(content)
            if "manifests" not in document:
                return Manifest(digests, _blob(document["config"]), [_blob(layer) for layer in document["layers"]])
            name = _blob(_choose(reference, document["manifests"])).digest
        raise ValueError("its indexes are nested too deeply")


def read_config(reference: Reference, content: bytes) -> Config:
    with _understanding(reference):
        document = json.loads(content)
        if not _runs_here(document):
            raise _other_platform(reference, [document])
        settings = document.get("config") or {}
        env, entry_point, arguments = (list(map(str, settings.get(key) or ())) for key in ("Env", "Entrypoint", "Cmd"))
        # An empty word is how a build clears the entry point that it inherited.
        return Config(parse_variables(env), [] if entry_point == [""] else entry_point, arguments)


@contextmanager
def _understanding(reference: Reference) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ContainerError(
            f"{reference.url} is not an OCI or Docker image of a current format ({type(error).__name__}: {error}).",
            "Check the name. An image from before 2017 must be pushed again with a current Docker or Podman.",
        ) from None


def _blob(descriptor: Any) -> Blob:
    # It becomes part of paths and URLs.
    if not DIGEST.fullmatch(descriptor["digest"]):
        raise ValueError(f"{descriptor['digest']!r} is not a digest")
    return Blob(descriptor["digest"], int(descriptor["size"]), str(descriptor.get("mediaType", "")))


def _choose(reference: Reference, builds: list[Any]) -> Any:
    fitting = [build for build in builds if _runs_here(build.get("platform") or {})]
    if not fitting:
        raise _other_platform(reference, [build["platform"] for build in builds])
    # The plainest variant runs on every processor of the family.
    return min(fitting, key=lambda build: (build.get("platform") or {"variant": "~"}).get("variant", ""))


def _architecture() -> str:
    return _ARCHITECTURES.get(platform.machine(), platform.machine())


def _runs_here(described: Any) -> bool:
    return described.get("os") in ("linux", "", None) and described.get("architecture") in (_architecture(), "", None)


def _other_platform(reference: Reference, platforms: list[Any]) -> ContainerError:
    built = sorted({f"{each.get('os')}/{each.get('architecture')}" for each in platforms} - {"unknown/unknown"})
    return ContainerError(
        f"{reference.url} is built for {', '.join(built) or 'nothing'}, and this node is linux/{_architecture()}.",
        f"Build it with --platform linux/{_architecture()}, or choose nodes with `requirements = Arch == ...`.",
    )
