"""Container images and a registry, made at test time from this machine's own files."""

import base64
import hashlib
import io
import json
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest

import towline_containers
import towline_wire
from support.commands import eventually
from towline_containers import Image
from towline_containers.store.trees import remove

ORDINARY_UID = 65534
# Podman is run only by an ordinary user.
UNPRIVILEGED = ORDINARY_UID if os.geteuid() == 0 else None
HOSTILE = '$(echo no) `echo no` $HOME \'single\' "double" \\" a,b=c:d * \\\nnext line é\\'
LOGIN = ("alice", "hunter2")
_HTPASSWD = "alice:$2b$04$kL.s.0Lxj/W3aMjVGm4urO6tsbZ5hpdMZGmkEDV2v5gpi25ycfP5.\n"
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(os.uname().machine, os.uname().machine)
_PREPARE = """
import os, pathlib, pickle, sys
sys.path.insert(0, sys.argv[1])
from towline_containers import find_runtime
pickle.dump(find_runtime(os.environ).prepare(sys.argv[2], pathlib.Path(sys.argv[3])), sys.stdout.buffer)
"""


def tool(name: str) -> str:
    """The path of a real component. A missing one fails the test."""
    return shutil.which(name) or pytest.fail(f"{name} is not on PATH; `make test-all` installs it", pytrace=False)


def must_run(*argv: str | Path) -> str:
    done = subprocess.run([tool(str(argv[0])), *argv[1:]], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@contextmanager
def public_folder() -> Iterator[Path]:
    """A temporary folder that every user can read, which pytest's own are not."""
    with tempfile.TemporaryDirectory(prefix="towline-test-") as name:
        os.chmod(name, 0o755)
        yield Path(name)


def as_user(argv: list[str], uid: int | None) -> list[str]:
    return argv if uid is None else [tool("setpriv"), f"--reuid={uid}", f"--regid={uid}", "--clear-groups", *argv]


@contextmanager
def folder_of(uid: int | None) -> Iterator[Path]:
    with public_folder() as folder:
        if uid is not None:
            os.chown(folder, uid, uid)
        try:
            yield folder
        finally:
            for link in folder.glob("cache/*/podman/run"):
                discard_podman_state(link.resolve())


def discard_podman_state(running: Path) -> None:
    """As a pilot and its janitor would. Each state has a process that holds its namespace."""
    with suppress(OSError):
        pid = int((running / "libpod/tmp/pause.pid").read_text())
        if str(running).encode() in Path(f"/proc/{pid}/environ").read_bytes():
            os.kill(pid, signal.SIGKILL)
    remove(running)


def prepare_as(uid: int | None, image: str | Path, home: Path, **environ: str) -> Image:
    """Prepares an image into `home`/cache as that user would, on a Python that sees only the standard library."""
    with public_folder() as copy:
        # The user may be unable to read the checkout, or the Python that runs the tests.
        for package in (Path(each.__file__).parent for each in (towline_containers, towline_wire)):
            shutil.copytree(package, copy / package.name, ignore=shutil.ignore_patterns("__pycache__"))
        python = sys.executable if uid is None else "/usr/bin/python3"
        argv = as_user([python, "-I", "-S", "-B", "-c", _PREPARE, str(copy), str(image), str(home / "cache")], uid)
        env = {"PATH": os.environ["PATH"], "HOME": str(home), "TOWLINE_RUNTIME": "apptainer", **environ}
        done = subprocess.run(argv, env=env, cwd=home, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return pickle.loads(done.stdout)


class Node:
    """One user's home folder, in which images are prepared and tasks run."""

    def __init__(self, uid, home):
        self.uid, self.home = uid, home

    def prepare(self, image, **environ):
        return prepare_as(self.uid, image, self.home, **environ)

    def start(self, image, argv, env=None, slot="slot", gpus=False, binds=(), launcher=None, pass_fds=(), **options):
        """`launcher` has the variables that an MPI launcher would add."""
        self.work, self.tmp = self.home / slot / "work", self.home / slot / "tmp"
        shutil.rmtree(self.tmp, ignore_errors=True)
        subprocess.run(as_user(["mkdir", "-p", self.work, self.tmp], self.uid), check=True)
        env = {"TMPDIR": str(self.tmp), **(env or {})}
        options |= {"binds": [str(self.tmp), *map(str, binds)], "rank": launcher is not None}
        command, environ = image.command(argv, workdir=str(self.work), env=env, gpus=gpus, **options)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        place = {"env": (launcher or {}) | environ, "cwd": self.work, "start_new_session": True, "pass_fds": pass_fds}
        return subprocess.Popen(as_user(command, self.uid), **place, **pipes)

    def run(self, image, argv, stdin=b"", **options):
        with self.start(image, argv, **options) as process:
            stdout, stderr = process.communicate(stdin)
        return subprocess.CompletedProcess(argv, process.returncode, os.fsdecode(stdout), stderr)

    def environment(self, image, env, **options):
        done = self.run(image, ["/bin/cat", "/proc/self/environ"], env=env, **options)
        assert done.returncode == 0, done.stderr
        return dict(entry.split("=", 1) for entry in done.stdout.split("\0") if entry)


def make_root(root: Path) -> Path:
    """A root file system with nothing to run in it."""
    for name in ("bin", "dev", "etc", "proc", "sys", "tmp", "usr/bin", "var/tmp"):
        (root / name).mkdir(parents=True)
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\n")
    return root


def make_busybox_root(root: Path) -> Path:
    shutil.copy(tool("busybox"), make_root(root) / "bin/busybox")
    for applet in set(must_run("busybox", "--list").split()) - {"busybox"}:
        (root / "bin" / applet).symlink_to("busybox")
    (root / "usr/bin/env").symlink_to("../../bin/busybox")
    (root / "etc/image-name").write_text("busybox\n")
    return root


def build_image(root: Path, output: Path) -> Path:
    """A SIF if `output` is named so, or else a folder with Apptainer's own files added."""
    must_run("apptainer", "build", *([] if output.suffix == ".sif" else ["--sandbox"]), output, root)
    return output


def push_image(registry: str, name: str, root: Path, login: tuple[str, str] | None = None, **config: list[str]) -> str:
    """Uploads `root` as a Docker image of one layer. `config` is its Env, Entrypoint and Cmd."""
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as archive:
        archive.add(root, ".")
    with httpx.Client(base_url=f"http://{registry}/v2/{name}", auth=login, trust_env=False, timeout=60) as http:
        packed = _upload(http, layer.getvalue(), "layer.v1.tar")
        description = {
            "architecture": ARCHITECTURE,
            "os": "linux",
            "config": config,
            "rootfs": {"type": "layers", "diff_ids": [packed["digest"]]},
        }
        described = _upload(http, json.dumps(description).encode(), "config.v1+json")
        kind = "application/vnd.oci.image.manifest.v1+json"
        manifest = {"schemaVersion": 2, "mediaType": kind, "config": described, "layers": [packed]}
        http.put("/manifests/1", json=manifest, headers={"Content-Type": kind}).raise_for_status()
    return f"docker://{registry}/{name}:1"


def _upload(http: httpx.Client, blob: bytes, kind: str) -> dict[str, object]:
    digest = f"sha256:{hashlib.sha256(blob).hexdigest()}"
    location = http.post("/blobs/uploads/").raise_for_status().headers["Location"]
    http.put(f"{location}&digest={digest}", content=blob).raise_for_status()
    return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": digest, "size": len(blob)}


def make_layer(*entries: tuple) -> bytes:
    """Each entry is a name and then bytes for a file, None for a folder, or tarfile's kind of link and its target."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, content, *target in entries:
            member = tarfile.TarInfo(name)
            if target:
                member.type, member.linkname = content, target[0]
            elif content is None:
                member.type, member.mode = tarfile.DIRTYPE, 0o555
            else:
                member.size, member.mode = len(content), 0o4755
            archive.addfile(member, io.BytesIO(content) if member.isreg() else None)
    return packed.getvalue()


class Harbour(ThreadingHTTPServer):
    """A registry that misbehaves to order. It takes LOGIN if `auth` is "basic" or "token"."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _HarbourHandler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.host = f"127.0.0.1:{self.server_port}"
        self.realm = f"http://{self.host}/token"
        self.content, self.requests, self.auth = {}, [], None
        # For a digest or tag, what goes wrong with its next answers: a status, "cut", "damaged" or a redirect's URL.
        self.faults = {}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def put(self, content, tag=None, kind=""):
        content = content if isinstance(content, bytes) else json.dumps({"schemaVersion": 2, **content}).encode()
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        self.content.update(dict.fromkeys(filter(None, (digest, tag)), content))
        return {"digest": digest, "size": len(content), "mediaType": kind}

    def put_image(self, *layers, tag="1", architecture=ARCHITECTURE, **config):
        settings = self.put({"os": "linux", "architecture": architecture, "config": config})
        manifest = self.put({"config": settings, "layers": [self.put(layer) for layer in layers]}, tag)
        return {**manifest, "platform": {"os": "linux", "architecture": architecture}}

    def url(self, version=":1"):
        return f"docker://{self.host}/team/tools{version}"

    def requests_for(self, name):
        return [headers for path, headers in self.requests if path.endswith(f"/{name}")]

    def handle_error(self, request, client_address):
        """Clients hang up when they like."""

    def close(self):
        self.shutdown()
        self.server_close()


class _HarbourHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        harbour, path = self.server, urlsplit(self.path).path
        harbour.requests.append((path, self.headers))
        basic, given = f"Basic {base64.b64encode(':'.join(LOGIN).encode()).decode()}", self.headers["Authorization"]
        if path == "/token":
            form = self.rfile.read(int(self.headers["Content-Length"] or 0))
            is_known = given == basic or b"refresh_token=identity" in form
            return self._send(200, json.dumps({"access_token": "granted" if is_known else "anonymous"}).encode())
        if harbour.auth and given != {"basic": basic, "token": "Bearer granted"}[harbour.auth]:
            challenge = f'Bearer realm="{harbour.realm}",service="a,b"' if harbour.auth == "token" else "Basic"
            return self._send(401, b"", {"WWW-Authenticate": challenge})
        return self._send_content(path.rpartition("/")[2])

    do_POST = do_GET

    def _send_content(self, name):
        fault = (self.server.faults.get(name) or [None]).pop(0)
        if isinstance(fault, int) or name not in self.server.content:
            return self._send(fault or 404, b'{"errors": [{"message": "manifest unknown"}]}')
        if fault and "://" in fault:
            return self._send(307, b"", {"Location": fault})
        start = int(re.sub(r"\D", "", self.headers["Range"] or "0"))
        body = self.server.content[name][start:]
        sent = {"cut": body[: len(body) // 2], "damaged": body[::-1], None: body}[fault]
        return self._send(206 if start else 200, sent, {"Content-Length": len(body)})

    def _send(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        """Tests read `requests`."""


@pytest.fixture(params=[pytest.param("root", marks=pytest.mark.thorough), "user"] if os.geteuid() == 0 else ["user"])
def other_uid(request: pytest.FixtureRequest) -> int | None:
    """Runs a test as this user (None) and, if that is root, once more for an ordinary user's id."""
    return ORDINARY_UID if request.param == "user" and os.geteuid() == 0 else None


@pytest.fixture(scope="session")
def image_shelf() -> Iterator[Path]:
    with public_folder() as folder:
        yield folder


@pytest.fixture(scope="session")
def busybox_root(image_shelf: Path) -> Path:
    """The plain files of the busybox images. /etc/image-name holds `busybox`, which tells them from the host."""
    return make_busybox_root(image_shelf / "busybox-root")


@pytest.fixture(scope="session")
def busybox_sif(image_shelf: Path, busybox_root: Path) -> Path:
    return build_image(busybox_root, image_shelf / "busybox.sif")


@pytest.fixture(scope="session")
def busybox_folder(image_shelf: Path, busybox_root: Path) -> Path:
    return build_image(busybox_root, image_shelf / "busybox")


@pytest.fixture(scope="session")
def registry(image_shelf: Path) -> Iterator[str]:
    """The address of an empty registry on loopback, without TLS. Its requests are in `image_shelf`/requests.log."""
    with serve_registry(image_shelf) as address:
        yield address


@contextmanager
def serve_registry(folder: Path, *, private: bool = False) -> Iterator[str]:
    """A private one takes LOGIN."""
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder / "registry")}},
        "http": {"addr": "127.0.0.1:0"},
    }
    if private:
        (folder / "htpasswd").write_text(_HTPASSWD)
        settings["auth"] = {"htpasswd": {"realm": "test", "path": str(folder / "htpasswd")}}
    (folder / "registry.yml").write_text(json.dumps(settings))
    argv = [tool("docker-registry"), "serve", folder / "registry.yml"]
    with (
        (folder / "requests.log").open("w") as log,
        subprocess.Popen(argv, stdout=log, stderr=subprocess.PIPE, text=True) as server,
    ):
        try:
            addresses = (re.search(r"listening on ([\d.:]+)", line) for line in server.stderr)
            address = next(filter(None, addresses), None) or pytest.fail("docker-registry did not start")
            # It logs every request, and would stall once the pipe was full.
            threading.Thread(target=server.stderr.read, daemon=True).start()
            yield address[1]
        finally:
            server.terminate()


@pytest.fixture(scope="session")
def registry_image(registry: str, busybox_root: Path) -> str:
    """Busybox as a docker:// URL. It sets FROM_IMAGE=yes, and its entry point prints each argument in brackets."""
    return push_image(
        registry, "busybox", busybox_root, Env=["PATH=/bin", "FROM_IMAGE=yes"], Entrypoint=["/bin/printf", "[%s]"]
    )


@pytest.fixture(scope="session")
def docker_host() -> Iterator[str]:
    """DOCKER_HOST of a private daemon. It is rootless Podman, whose containers descend from no client either."""
    tool("docker")
    with folder_of(UNPRIVILEGED) as home:
        (home / "containers.conf").write_text('[engine]\nlock_type = "file"\ncgroup_manager = "cgroupfs"\n')
        # This user may have no subordinate ids.
        podman = [
            tool("podman"),
            "--runtime=runc",
            "--storage-driver=vfs",
            "--storage-opt=vfs.ignore_chown_errors=true",
        ]
        argv = as_user([*podman, "system", "service", "--time=0", f"unix://{home}/socket"], UNPRIVILEGED)
        env = {"PATH": os.environ["PATH"], "CONTAINERS_CONF": str(home / "containers.conf")}
        env |= dict.fromkeys(("HOME", "TMPDIR", "XDG_RUNTIME_DIR"), str(home))
        quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
        with subprocess.Popen(argv, env=env, cwd=home, start_new_session=True, **quiet) as service:
            try:
                eventually(lambda: (home / "socket").exists() or service.poll() is not None)
                assert service.poll() is None, "podman system service did not start"
                yield f"unix://{home}/socket"
            finally:
                # It runs itself again in a user namespace, and that child may miss a TERM.
                with suppress(ProcessLookupError):
                    os.killpg(service.pid, signal.SIGKILL)
                service.wait()
                discard_podman_state(home)
