"""Reads manifests and blobs from one repository, logging in when it asks."""

from __future__ import annotations

import base64
import hashlib
import json
import re
import time
from collections.abc import Callable, Mapping
from http.client import HTTPException, HTTPResponse
from typing import IO, TypeVar
from urllib.parse import urlencode

from towline_containers.base import ContainerError
from towline_containers.references import DOCKER_HUB, Reference, on_loopback
from towline_containers.registry.credentials import Credentials
from towline_containers.registry.http import Http, may_lead_to

T = TypeVar("T")

_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
LARGEST_DOCUMENT = 4 * 2**20
_BLOCK = 2**20
_PAUSES = (0.1, 0.5, 2.0)


class RegistryUnreachableError(ContainerError):
    """The registry gave no usable answer from here."""


class ImageRefusedError(ContainerError):
    """The registry has no such image, or none for this user."""


class _TransientError(Exception):
    """Worth another try. One that came after some progress does not count against the limit."""

    def __init__(self, words: str, *, progressed: bool = False) -> None:
        super().__init__(words)
        self.progressed = progressed


def digest_of(content: bytes, like: str = "sha256:") -> str:
    algorithm = like.partition(":")[0]
    return f"{algorithm}:{hashlib.new(algorithm, content).hexdigest()}"


class Registry:
    def __init__(
        self,
        reference: Reference,
        credentials: Credentials | None,
        environ: Mapping[str, str],
        seconds: float = 60,
        pauses: tuple[float, ...] = _PAUSES,
    ) -> None:
        self.reference = reference
        self.credentials = credentials
        self._http = Http(environ, seconds)
        self._pauses = pauses
        self._host = "registry-1.docker.io" if reference.host == DOCKER_HUB else reference.host
        self._scheme = "http" if on_loopback(reference.url) else "https"
        self._login: dict[str, str] = {}

    def manifest(self, name: str) -> bytes:
        """By tag, or by digest and then verified."""

        def attempt() -> bytes:
            with self._get(f"manifests/{name}", {"Accept": ", ".join(_MANIFEST_TYPES)}) as response:
                content = _read_document(response)
                if response.length:
                    raise _TransientError("its manifest was cut short")
            if ":" in name and digest_of(content, name) != name:
                raise _TransientError(f"what it sent does not match the digest {name}")
            return content

        return self._persist(attempt)

    def download(self, digest: str, size: int, file: IO[bytes], on_progress: Callable[[], object]) -> None:
        """Writes the verified blob to an empty file. A broken transfer goes on where it stopped."""
        algorithm, _, expected = digest.partition(":")
        hasher, furthest = hashlib.new(algorithm), 0

        def start_again() -> None:
            nonlocal hasher
            hasher = hashlib.new(algorithm)
            file.seek(0)
            file.truncate()

        def attempt() -> None:
            nonlocal furthest
            with self._get(f"blobs/{digest}", {"Range": f"bytes={file.tell()}-"} if file.tell() else {}) as response:
                if response.status != 206:
                    start_again()
                while block := _read(response, min(_BLOCK, size - file.tell())):
                    hasher.update(block)
                    file.write(block)
                    on_progress()
            if file.tell() < size:
                progressed, furthest = file.tell() > furthest, max(furthest, file.tell())
                raise _TransientError(f"it sent only {file.tell()} of {size} bytes", progressed=progressed)
            if hasher.hexdigest() != expected:
                start_again()
                raise _TransientError(f"what it sent does not match the digest {digest}")

        self._persist(attempt)

    def _persist(self, attempt: Callable[[], T]) -> T:
        failures = 0
        while True:
            try:
                return attempt()
            except _TransientError as error:
                failures = 0 if error.progressed else failures
                if failures == len(self._pauses):
                    raise RegistryUnreachableError(
                        f"Cannot get {self.reference.url} from {self._host}: {error}",
                        "Check that the registry can be reached from here. A proxy is taken from https_proxy, and "
                        "a private certificate authority from SSL_CERT_FILE.",
                        blames_node=True,
                    ) from None
                time.sleep(self._pauses[failures])
                failures += 1

    def _get(self, path: str, headers: Mapping[str, str]) -> HTTPResponse:
        url = f"{self._scheme}://{self._host}/v2/{self.reference.repository}/{path}"
        response = self._open(url, {**headers, **self._login})
        if response.status == 401:
            response.close()
            self._login = {"Authorization": self._log_in(url, response.getheader("WWW-Authenticate", ""))}
            response = self._open(url, {**headers, **self._login})
        return self._accepted(response)

    def _open(self, url: str, headers: Mapping[str, str], body: bytes | None = None) -> HTTPResponse:
        try:
            return self._http.open(url, headers, body)
        except (OSError, HTTPException) as error:
            raise _TransientError(str(getattr(error, "reason", None) or error)) from None
        except ValueError:
            # Its message might quote a proxy's password, or a token.
            raise _TransientError("an address or token that it gave, or the proxy's address, is malformed") from None

    def _accepted(self, response: HTTPResponse) -> HTTPResponse:
        if response.status in (200, 206):
            return response
        with response:
            said = re.search(rb'"message"\s*:\s*"([ !#-~]{1,200})"', _read(response, 4096))
        words = f"{said[1].decode() if said else response.reason} ({response.status})"
        if response.status in (401, 403, 404):
            raise self._refusal(words)
        if response.status == 400 and self._scheme == "http":
            # This is how a server on loopback says that it does speak TLS.
            self._scheme = "https"
            raise _TransientError(words, progressed=True)
        raise _TransientError(words)

    def _refusal(self, words: str) -> ImageRefusedError:
        login = "renew your login" if self.credentials else "log in"
        return ImageRefusedError(
            f"{self.reference.host} has no image {self.reference.url}, or does not let you pull it: {words}",
            f"Check the name and tag. If it is private, {login} where you submit: `docker login "
            f"{self.reference.host}`, or the same with `podman` or `apptainer registry`.",
        )

    def _log_in(self, url: str, challenge: str) -> str:
        username, password, identity_token = self.credentials or Credentials()
        basic = "Basic " + base64.b64encode(f"{username}:{password}".encode()).decode()
        if not challenge.lower().startswith("bearer"):
            if not password:
                raise self._refusal("it asks for a password (401)")
            return basic
        terms = {name: quoted or bare for name, quoted, bare in re.findall(r'(\w+)=(?:"([^"]*)"|([^,\s]*))', challenge)}
        realm = terms.get("realm", "")
        if not may_lead_to(url, realm):
            raise _TransientError(f"it wants a login at {realm!r}, which lacks TLS or is on this machine")
        query = {"service": terms.get("service", ""), "scope": f"repository:{self.reference.repository}:pull"}
        if identity_token:
            form = {**query, "grant_type": "refresh_token", "refresh_token": identity_token, "client_id": "towline"}
            response = self._open(realm, {}, urlencode(form).encode())
        else:
            address = f"{realm}{'&' if '?' in realm else '?'}{urlencode(query)}"
            response = self._open(address, {"Authorization": basic} if password else {})
        if response.status == 400:
            response.close()
            raise self._refusal("it does not accept the login (400)")
        with self._accepted(response):
            try:
                granted = json.loads(_read_document(response))
                return f"Bearer {granted.get('token') or granted['access_token']}"
            except (ValueError, KeyError, AttributeError):
                raise _TransientError("its token server gave no token") from None


def _read(response: HTTPResponse, size: int) -> bytes:
    """Nothing once the connection has broken, so that its errors are never taken for the disk's."""
    try:
        return response.read1(size) if size > 0 else b""
    except (OSError, HTTPException):
        return b""


def _read_document(response: HTTPResponse) -> bytes:
    try:
        return response.read(LARGEST_DOCUMENT)
    except (OSError, HTTPException) as error:
        raise _TransientError(str(error)) from None
