"""The names of images: paths and registry URLs."""

from __future__ import annotations

import re
from typing import NamedTuple

from towline_containers.base import ContainerError

DOCKER_HUB = "docker.io"
DIGEST = re.compile(r"sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}")
_HUB_NAMES = ("index.docker.io", "registry-1.docker.io", "registry.hub.docker.com")
_HOST = re.compile(r"(?:[A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9a-fA-F:]+\])(?::\d{1,5})?")
_NAME = re.compile(rf"([a-z0-9][a-z0-9._-]*(?:/[a-z0-9][a-z0-9._-]*)*)(?::(\w[\w.-]*))?(?:@({DIGEST.pattern}))?", re.A)
_LOOPBACK_URL = re.compile(r"\w+://(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?/")


def is_url(image: str) -> bool:
    """Whether the runtime fetches `image`. Archives and Docker's own store are named without slashes."""
    return re.match(r"[a-z][\w+-]*://|(docker-archive|docker-daemon|oci|oci-archive):", image) is not None


def on_loopback(image: str) -> bool:
    """Whether the image lies in a registry on this machine, which needs no TLS."""
    return _LOOPBACK_URL.match(image) is not None


class Reference(NamedTuple):
    """An image in an OCI registry. A digest overrides the tag, which then only tells people what was meant."""

    url: str
    host: str
    repository: str
    tag: str | None
    digest: str | None


def in_registry(image: str) -> bool:
    return image.startswith(("docker://", "oras://"))


def parse_reference(url: str) -> Reference:
    rest = url.partition("://")[2]
    host, slash, name = rest.partition("/")
    if not (slash and (host == "localhost" or re.search("[.:]", host))):
        host, name = DOCKER_HUB, rest
    parts = _NAME.fullmatch(name)
    if not (parts and _HOST.fullmatch(host)):
        raise ContainerError(
            f"{url} is not the name of an image.",
            "Write docker://[REGISTRY/]NAME[:TAG][@sha256:DIGEST], with NAME in lower case.",
        )
    host = canonical_host(host)
    repository, tag, digest = parts.groups()
    if host == DOCKER_HUB and "/" not in repository:
        repository = f"library/{repository}"
    return Reference(url, host, repository, tag or (None if digest else "latest"), digest)


def canonical_host(host: str) -> str:
    return DOCKER_HUB if host.lower() in _HUB_NAMES else host.lower()
