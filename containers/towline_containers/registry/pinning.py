"""Fixes, at submission, which image a tag means."""

from __future__ import annotations

from collections.abc import Mapping

from towline_containers.references import in_registry, parse_reference
from towline_containers.registry.client import Registry, RegistryUnreachableError, digest_of
from towline_containers.registry.credentials import find_credentials

# Someone is waiting, perhaps on a login node with no way out.
_SECONDS = 5


def pin(url: str, environ: Mapping[str, str]) -> str:
    """`url` with the digest that its tag has now: the index's, if it is built for several platforms.

    What has a digest already, or is not in an OCI registry, comes back unchanged and unchecked. Raises
    RegistryUnreachableError, ImageRefusedError, or ContainerError for a malformed name.
    """
    if not in_registry(url):
        return url
    reference = parse_reference(url)
    if reference.digest or not reference.tag:
        return url
    registry = Registry(reference, find_credentials(url, environ), environ, _SECONDS, pauses=(0.2,))
    manifest = registry.manifest(reference.tag)
    if b'"schemaVersion"' not in manifest:
        raise RegistryUnreachableError(
            f"{reference.host} answered for {url} with something other than an image.",
            "Check the registry's name, and whether this network wants a login first.",
            blames_node=True,
        )
    # Shifter's gateway may know an image only by its tag.
    return f"{url.removesuffix(f':{reference.tag}')}:{reference.tag}@{digest_of(manifest)}"
