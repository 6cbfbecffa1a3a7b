"""A real Kubernetes control plane on loopback, and a stand-in for its scheduler and kubelet."""

import base64
import contextlib
import json
import os
import re
import secrets
import shutil
import signal
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from support.commands import eventually
from support.containers import as_user, must_run
from support.front import Front
from support.ssh import free_port

DOCS = Path(__file__).parents[2] / "docs" / "clouds.md"
MISSING_IMAGE = "missing.invalid/image"
_GROUPS = {"jobs": "apis/batch/v1", **dict.fromkeys(("roles", "rolebindings"), "apis/rbac.authorization.k8s.io/v1")}


def write_kubeconfig(path, server, token, authority=None, namespace=None, context="lab"):
    cluster = {"server": server, **({"certificate-authority": str(authority)} if authority else {})}
    config = {
        "current-context": context,
        "clusters": [{"name": context, "cluster": cluster}],
        "users": [{"name": context, "user": {"token": token}}],
        "contexts": [{"name": context, "context": {"cluster": context, "user": context, "namespace": namespace}}],
    }
    path.write_text(json.dumps(config))
    return str(path)


class ControlPlane:
    """Its tokens are "admin", and "alice", who has no rights until a namespace gives her some."""

    def __init__(self, folder):
        self._folder, self._processes = folder, []
        self.url, self.authority = f"https://127.0.0.1:{free_port()}", folder / "apiserver.crt"

    def start(self):
        self._start_api_server(self._start_etcd())
        eventually(self._is_ready)
        self._start(
            "kube-controller-manager",
            f"--kubeconfig={write_kubeconfig(self._folder / 'kubeconfig', self.url, 'admin', self.authority)}",
            *("--controllers=job,garbagecollector,resourcequota", "--leader-elect=false", "--secure-port=0"),
        )

    def client(self):
        trust = ssl.create_default_context(cafile=self.authority)
        headers = {"Authorization": "Bearer admin"}
        return httpx.Client(base_url=self.url, verify=trust, headers=headers, trust_env=False, timeout=60)

    def close(self):
        for process in reversed(self._processes):
            process.kill()
            process.wait()

    def _start_etcd(self):
        clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        urls = (f"--listen-client-urls={clients}", f"--advertise-client-urls={clients}", f"--listen-peer-urls={peers}")
        self._start("etcd", "--data-dir=data", *urls)
        return clients

    def _start_api_server(self, etcd):
        (self._folder / "tokens.csv").write_text("admin,admin,1,system:masters\nalice,alice,2\n")
        must_run("openssl", "genrsa", "-out", self._folder / "accounts.key", "2048")
        self._start(
            "kube-apiserver",
            *(f"--etcd-servers={etcd}", f"--secure-port={self.url.rpartition(':')[2]}", "--cert-dir=."),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *("--token-auth-file=tokens.csv", "--authorization-mode=RBAC", "--service-cluster-ip-range=10.0.0.0/24"),
            *("--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key"),
            *(f"--service-account-issuer={self.url}", "--disable-admission-plugins=ServiceAccount"),
        )

    def _start(self, program, *arguments):
        assert shutil.which(program), f"{program} is not installed; run tools/install-components"
        with (self._folder / f"{program}.log").open("w") as log:
            options = {"cwd": self._folder, "env": {"PATH": os.environ["PATH"]}, "stdout": log, "stderr": log}
            self._processes.append(subprocess.Popen([program, *arguments], **options))

    def _is_ready(self):
        assert all(process.poll() is None for process in self._processes), f"see the logs in {self._folder}"
        with contextlib.suppress(OSError, httpx.TransportError), self.client() as client:
            return client.get("/readyz").is_success


class Namespace:
    """A new one that enforces the strictest Pod Security Standard, in which alice has the Role from the docs."""

    def __init__(self, plane, folder):
        import yaml  # comes with the components

        self.name, self._client = f"lab-{secrets.token_hex(4)}", plane.client()
        metadata = {"name": self.name, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
        self._client.post("/api/v1/namespaces", json={"metadata": metadata}).raise_for_status()
        self.send("POST", "roles", yaml.safe_load(re.search("```yaml(.*?)```", DOCS.read_text(), re.DOTALL)[1]))
        binding = {"subjects": [{"kind": "User", "name": "alice"}], "roleRef": {"kind": "Role", "name": "towline"}}
        self.send("POST", "rolebindings", {"metadata": {"name": "towline"}, **binding})
        eventually(lambda: self._client.get(self._path("jobs"), headers={"Authorization": "Bearer alice"}).is_success)
        self.front = Front(_request_name, self._forward)
        self.kubeconfig = write_kubeconfig(folder / "kubeconfig", plane.url, "alice", plane.authority, self.name)
        self.front_kubeconfig = write_kubeconfig(folder / "front", self.front.url, "alice", namespace=self.name)
        self._kubelet = Kubelet(self, folder)

    def send(self, method, resource, body=None):
        """As the admin. An object that has gone, or has changed meanwhile, gives None."""
        headers = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        response = self._client.request(method, self._path(resource), json=body, headers=headers)
        assert response.is_success or response.status_code in (404, 409), response.text
        return response.json() if response.is_success else None

    def all(self, resource):
        return self.send("GET", resource)["items"]

    def close(self):
        self.front.close()
        self.send("DELETE", "jobs", {"propagationPolicy": "Background"})
        self._kubelet.close()
        self._client.close()

    def _path(self, resource):
        return f"/{_GROUPS.get(resource.partition('/')[0], 'api/v1')}/namespaces/{self.name}/{resource}"

    def _forward(self, request):
        response = self._client.request(request.method, request.path, headers=request.headers, content=request.body)
        return response.status_code, response.content


def _request_name(request):
    return f"{request.method} {re.search(r'/namespaces/[^/]+/([a-z]+)', request.path)[1]}"


class Kubelet:
    """Runs each pod's command on this machine. It has no node labels, and every image but `MISSING_IMAGE`."""

    def __init__(self, namespace, folder):
        self._namespace, self._folder = namespace, folder
        self._running, self._stopped, self._closing = {}, set(), threading.Event()
        self._thread = ThreadPoolExecutor(1)
        self._loop = self._thread.submit(self._serve)

    def close(self):
        self._closing.set()
        self._thread.shutdown()
        for process in self._running.values():
            _kill_container(process)
        self._loop.result()

    def _serve(self):
        while not self._closing.wait(0.05):
            for pod in self._namespace.all("pods"):
                self._tend(pod["metadata"]["name"], pod)

    def _tend(self, name, pod):
        deleted = "deletionTimestamp" in pod["metadata"]
        if name in self._running:
            self._watch(name, deleted)
        elif deleted:
            self._namespace.send("DELETE", f"pods/{name}", {"gracePeriodSeconds": 0})
        elif "nodeName" not in pod["spec"] and "conditions" not in pod["status"]:
            self._schedule(name, pod["spec"])

    def _schedule(self, name, spec):
        if "nodeSelector" in spec:
            verdict = {"status": "False", "reason": "Unschedulable", "message": "0/1 nodes are available"}
            self._namespace.send(
                "PATCH", f"pods/{name}/status", _status(conditions=[verdict | {"type": "PodScheduled"}])
            )
        elif self._namespace.send(
            "POST", f"pods/{name}/binding", {"metadata": {"name": name}, "target": {"name": "n"}}
        ):
            if spec["containers"][0]["image"] == MISSING_IMAGE:
                self._report(name, "Pending", waiting={"reason": "ImagePullBackOff", "message": "Back-off pulling"})
            else:
                self._start(name, spec)

    def _start(self, name, spec):
        [container] = spec["containers"]
        variables = {each["name"]: self._secret(each["valueFrom"]["secretKeyRef"]) for each in container["env"]}
        argv = [_expanded(word, variables) for word in (*container["command"], *container.get("args", ()))]
        argv = as_user(argv, spec["securityContext"]["runAsUser"] if os.getuid() == 0 else None)
        with (self._folder / f"{name}.log").open("w") as log:
            env = {"PATH": os.defpath, "HOME": "/nonexistent", "HOSTNAME": name, **variables}
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self._running[name] = subprocess.Popen(argv, env=env, cwd="/", start_new_session=True, **streams)
        self._report(name, "Running", running={})

    def _secret(self, reference):
        secret = self._namespace.send("GET", f"secrets/{reference['name']}")
        return base64.b64decode(secret["data"][reference["key"]]).decode() if secret else ""

    def _watch(self, name, deleted):
        process = self._running[name]
        if process.poll() is not None:
            _kill_container(self._running.pop(name))
            status = process.returncode if process.returncode >= 0 else 128 - process.returncode
            failure = {"reason": "Error", "message": (self._folder / f"{name}.log").read_text()[-2048:]}
            ended = {"exitCode": status, **(failure if status else {"reason": "Completed"})}
            self._report(name, "Failed" if status else "Succeeded", terminated=ended)
        elif deleted and name not in self._stopped:
            self._stopped.add(name)
            process.terminate()

    def _report(self, name, phase, **state):
        container = {"name": "pilot", "image": "", "imageID": "", "ready": False, "restartCount": 0, "state": state}
        self._namespace.send("PATCH", f"pods/{name}/status", _status(phase=phase, containerStatuses=[container]))


def _status(**fields):
    return {"status": fields}


def _expanded(word, variables):
    """Kubernetes turns $$ into $, and $(NAME) into the value of a variable that the container has."""
    return re.sub(r"\$\$|\$\(([^)]*)\)", lambda hit: "$" if hit[0] == "$$" else variables.get(hit[1], hit[0]), word)


def _kill_container(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    with contextlib.closing(ControlPlane(tmp_path_factory.mktemp("kubernetes"))) as plane:
        plane.start()
        yield plane


@pytest.fixture
def namespace(control_plane, tmp_path_factory, monkeypatch):
    """It is the default namespace of this process, and of those that it starts."""
    with contextlib.closing(Namespace(control_plane, tmp_path_factory.mktemp("namespace"))) as opened:
        monkeypatch.setenv("KUBECONFIG", opened.kubeconfig)
        monkeypatch.setenv("no_proxy", "*")
        yield opened
