"""An image as a task names it, and its files on this node, which are fetched once for all runtimes."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from towline_containers.base import Config, ContainerError
from towline_containers.references import is_url, parse_reference
from towline_containers.registry.client import Registry
from towline_containers.registry.credentials import Credentials, from_variables
from towline_containers.registry.manifests import Manifest, read_config, resolve
from towline_containers.store.blobs import Blobs
from towline_containers.store.layers import apply_layer
from towline_containers.store.trees import furnish, mirror, remove


class Source:
    def __init__(
        self,
        name: str,
        folder: Path,
        environ: Mapping[str, str],
        shared_cache: Path | None = None,
        credentials: Credentials | None = None,
    ) -> None:
        if not is_url(name):
            _require_readable(name)
        self.name = name
        self.kind = "registry" if name.startswith("docker://") else "folder" if os.path.isdir(name) else "sif"
        # The account's own logins are not read: they are not those of every user whom this pilot serves.
        self.credentials = credentials or from_variables(environ)
        self._folder = folder
        self._environ = environ
        self._shared_cache = shared_cache
        self._unpacked: tuple[Path, Config] | ContainerError | None = None

    def tree(self) -> tuple[Path, Config | None]:
        """The root folder of a folder or a registry's image. Only the latter comes with a Config."""
        if self.kind == "folder":
            return Path(self.name), None
        if self._unpacked is None:
            try:
                self._unpacked = self._unpack()
            except ContainerError as error:
                self._unpacked = error
        if isinstance(self._unpacked, ContainerError):
            raise self._unpacked
        return self._unpacked

    def own_tree(self) -> tuple[Path, Config | None]:
        """As `tree`, but one in which mount points may be made."""
        root, config = self.tree()
        if self.kind == "folder":
            root = self._folder / "mirror"
            if not root.exists():
                furnish(mirror(Path(self.name), root))
        return root, config

    def describe(self) -> tuple[Manifest, Config]:
        """What the registry says of the image, for a runtime that pulls by itself."""
        blobs = self._blobs()
        manifest = resolve(blobs.reference, blobs.manifest)
        return manifest, read_config(blobs.reference, blobs.read(manifest.config))

    def sif(self) -> Path:
        """Of an oras:// image."""
        blobs = self._blobs()
        layers = resolve(blobs.reference, blobs.manifest).layers
        if len(layers) != 1 or "sif" not in layers[0].media_type:
            raise ContainerError(f"{self.name} does not hold a SIF.", "If it is a Docker image, write docker://.")
        return blobs.fetch(layers[0], self._folder / "pulled.sif")

    def _blobs(self) -> Blobs:
        return Blobs(Registry(parse_reference(self.name), self.credentials, self._environ), self._shared_cache)

    def _unpack(self) -> tuple[Path, Config]:
        blobs = self._blobs()
        manifest = resolve(blobs.reference, blobs.manifest)
        if any("sif" in layer.media_type for layer in manifest.layers):
            raise ContainerError(f"{self.name} holds a SIF.", "Write oras:// for docker://.")
        config = read_config(blobs.reference, blobs.read(manifest.config))
        root = self._folder / "unpacked"
        root.mkdir()
        try:
            for layer, file in zip(manifest.layers, blobs.fetch_all(manifest.layers, self._folder)):
                apply_layer(file, root, self._environ, f"layer {layer.digest[:19]} of {self.name}")
                file.unlink()
        except BaseException:
            remove(root)
            raise
        return furnish(root), config


def _require_readable(image: str) -> None:
    if not os.access(image, os.R_OK):
        problem = "cannot be read by this user" if os.path.exists(image) else "does not exist"
        raise ContainerError(
            f"The image {image} {problem} on this node.",
            "Name a path that every node can read, or let Towline transfer the image.",
            blames_node=True,
        )
