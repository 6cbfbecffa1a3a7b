"""A user's login to a registry, from wherever Docker, Podman or Apptainer keep it."""

from __future__ import annotations

import base64
import json
import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from towline_containers.calls import locate
from towline_containers.references import DOCKER_HUB, Reference, canonical_host, in_registry, parse_reference

# A helper may wait for the user to unlock a key ring.
_HELPER_SECONDS = 60
_HUB_KEY = "https://index.docker.io/v1/"


class Credentials(NamedTuple):
    username: str = ""
    password: str = ""
    identity_token: str = ""

    def __repr__(self) -> str:
        return f"Credentials(username={self.username!r}, ...)"


def find_credentials(url: str, environ: Mapping[str, str]) -> Credentials | None:
    """Raises ContainerError if `url` is no image's name. A file or helper that is of no use is passed over."""
    if not in_registry(url):
        return None
    reference = parse_reference(url)
    if given := from_variables(environ):
        return given
    for path in _auth_files(environ):
        try:
            if found := _from_settings(json.loads(path.read_bytes()), reference, environ):
                return found
        except (OSError, ValueError, LookupError, TypeError, AttributeError, subprocess.SubprocessError):
            continue
    return None


def from_variables(environ: Mapping[str, str]) -> Credentials | None:
    for prefix in ("APPTAINER", "SINGULARITY"):
        if password := environ.get(f"{prefix}_DOCKER_PASSWORD"):
            return Credentials(environ.get(f"{prefix}_DOCKER_USERNAME", ""), password)
    return None


def _auth_files(environ: Mapping[str, str]) -> Iterator[Path]:
    for name in ("REGISTRY_AUTH_FILE", "APPTAINER_AUTH_FILE", "SINGULARITY_AUTH_FILE"):
        if environ.get(name):
            yield Path(environ[name])
    home = environ.get("HOME") or environ.get("USERPROFILE")
    for variable, in_home, name in (
        ("XDG_RUNTIME_DIR", None, "containers/auth.json"),
        ("XDG_CONFIG_HOME", ".config", "containers/auth.json"),
        ("DOCKER_CONFIG", ".docker", "config.json"),
        ("APPTAINER_CONFIGDIR", ".apptainer", "docker-config.json"),
        ("SINGULARITY_CONFIGDIR", ".singularity", "docker-config.json"),
    ):
        if folder := environ.get(variable) or (home and in_home and os.path.join(home, in_home)):
            yield Path(folder, name)


def _from_settings(settings: Any, reference: Reference, environ: Mapping[str, str]) -> Credentials | None:
    helpers = {_scope(key): helper for key, helper in (settings.get("credHelpers") or {}).items()}
    helper = helpers.get(reference.host) or settings.get("credsStore")
    if helper and (found := _ask_helper(helper, reference.host, environ)):
        return found
    entries = {_scope(key): entry for key, entry in (settings.get("auths") or {}).items()}
    # Podman keeps logins for parts of a registry too, and the narrowest counts.
    scope = f"{reference.host}/{reference.repository}"
    while scope:
        if found := _from_entry(entries.get(scope) or {}):
            return found
        scope = scope.rpartition("/")[0]
    return None


def _scope(key: str) -> str:
    """Docker writes URLs such as https://HOST/v1/, of which only the host counts."""
    host, slash, path = re.sub(r"^https?://([^/]*).*", r"\1", key).rstrip("/").partition("/")
    return canonical_host(host) + slash + path


def _from_entry(entry: Mapping[str, str]) -> Credentials | None:
    username, _, password = base64.b64decode(entry.get("auth", "")).decode().partition(":")
    found = Credentials(
        username or entry.get("username", ""), password or entry.get("password", ""), entry.get("identitytoken", "")
    )
    return found if found.password or found.identity_token else None


def _ask_helper(helper: str, host: str, environ: Mapping[str, str]) -> Credentials | None:
    program = locate(f"docker-credential-{helper}", environ)
    if program is None:
        return None
    server = _HUB_KEY if host == DOCKER_HUB else host
    done = subprocess.run(
        [program, "get"], input=server.encode(), env=environ, capture_output=True, timeout=_HELPER_SECONDS
    )
    if done.returncode != 0:
        return None
    said = json.loads(done.stdout)
    if not said["Secret"]:
        return None
    if said["Username"] == "<token>":
        return Credentials(identity_token=said["Secret"])
    return Credentials(said["Username"], said["Secret"])
