"""Fix which image a tag means for a whole bundle, and give its pilots a login where they need one."""

import json
import os
from contextlib import suppress

from towline._submit.files import Files
from towline._warnings import warn
from towline_wire.command import Registered

_LONGEST_WAITS = 3


class Registries:
    def __init__(self) -> None:
        self._known: dict[str, Registered] = {}
        self._failures = 0

    def look_up(self, image: str, files: Files) -> Registered:
        if image not in self._known:
            self._known[image] = self._ask(image, files)
        return self._known[image]

    def _ask(self, image: str, files: Files) -> Registered:
        # Most bundles name no registry.
        from towline_containers import ContainerError, ImageRefusedError, find_credentials, pin

        no_login = {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}
        found: Registered = {}
        try:
            if self._failures < _LONGEST_WAITS:
                with suppress(ImageRefusedError):
                    if (pinned := pin(image, no_login)) != image:
                        return {"pinned": pinned}  # it is public, so the login stays here
                found["pinned"] = pin(image, os.environ)
        except ContainerError as error:
            self._failures += 1
            warn(f"{error.cause.rstrip('.')}. Each node will pull whatever {image} means then.")
        with suppress(ContainerError):
            if login := find_credentials(image, os.environ):
                found["login"] = files.add_secret(json.dumps(login._asdict()).encode())
        return found
