"""The Kubernetes adapter, against a real API server and Job controller."""

import contextlib
import os
import threading
from dataclasses import replace

import pytest

from support.commands import eventually
from support.kubernetes import MISSING_IMAGE, write_kubeconfig
from support.ssh import free_port
from towline_core.errors import InputError
from towline_core.site import Shape, SiteSpec
from towline_sites import SiteError
from towline_sites.adapter import FullError, LoginError, OutageError
from towline_wire.units import GB

pytestmark = [pytest.mark.components, pytest.mark.usefixtures("namespace")]

SMALL = Shape(1, 600)
WAITING = Shape(1, 600, constraint="pool=none")


@pytest.fixture
def kind():
    return "kubernetes"


def set_quota(namespace, hard):
    namespace.send("POST", "resourcequotas", {"metadata": {"name": "cap"}, "spec": {"hard": hard}})
    eventually(lambda: namespace.send("GET", "resourcequotas/cap")["status"].get("used"))


def test_a_job_asks_for_its_shape_and_owns_its_secret(site, served, namespace):
    shape = Shape(4, 3600, memory=8 * GB, gpus=1, queue="team", qos="low", constraint="pool=batch, disk=ssd")
    launch = served.launch(shape)
    assert site(shape).submit(launch) == launch.tag

    [job], [secret] = namespace.all("jobs"), namespace.all("secrets")
    pod = job["spec"]["template"]["spec"]
    amounts = {"cpu": "4", "memory": str(8 * GB), "nvidia.com/gpu": "1"}
    assert pod["containers"][0]["resources"] == {"requests": amounts, "limits": amounts}
    assert (pod["nodeSelector"], pod["priorityClassName"]) == ({"pool": "batch", "disk": "ssd"}, "low")
    assert job["metadata"]["labels"] == {"towline": launch.tag, "kueue.x-k8s.io/queue-name": "team"}
    assert (job["spec"]["backoffLimit"], pod["restartPolicy"]) == (0, "Never")
    assert 3600 < pod["activeDeadlineSeconds"] < job["spec"]["activeDeadlineSeconds"]
    assert job["spec"]["ttlSecondsAfterFinished"] > 0 and not pod["automountServiceAccountToken"]
    assert [owner["uid"] for owner in secret["metadata"]["ownerReferences"]] == [job["metadata"]["uid"]]
    namespace.send("DELETE", f"jobs/{launch.tag}", {"propagationPolicy": "Background"})
    eventually(lambda: not namespace.all("secrets"))


def test_a_shapes_options_override_the_sites_and_reach_the_pod(site, served, namespace):
    volumes, mounts = [{"name": "data", "emptyDir": {}}], [{"name": "data", "mountPath": "/data"}]
    container = {"volumeMounts": mounts, "resources": {"requests": {"ephemeral-storage": "5Gi", "cpu": "9"}}}
    shape = replace(WAITING, options={"image": "mine", "container": container})
    adapter = site(shape, options={"image": "theirs", "pod": {"volumes": volumes, "securityContext": {}}})
    adapter.check()
    assert namespace.all("jobs") == namespace.all("secrets") == []
    adapter.submit(served.launch(shape))
    pod = namespace.all("jobs")[0]["spec"]["template"]["spec"]
    [made] = pod["containers"]
    assert (made["image"], made["volumeMounts"], pod["volumes"], pod["securityContext"]) == (
        "mine",
        mounts,
        volumes,
        {},
    )
    assert made["resources"]["requests"] == {"ephemeral-storage": "5Gi", "cpu": "1"}


@pytest.mark.parametrize(
    ("options", "shape", "complaint"),
    [
        ({"namespase": "x"}, {}, "unknown option 'namespase' for Kubernetes\nDid you mean namespace?"),
        ({"image": 3}, {}, "image must be text"),
        ({"kubeconfig": "config"}, {}, "must be a path that starts with /"),
        ({"pod": {"restartPolicy": "Always"}}, {}, "pod.restartPolicy would change how"),
        ({"container": {"resources": {"limits": 1}}}, {}, "limits must be a table"),
        ({"pod": {"tolerashuns": []}}, {}, "shape 1 of site lab .* unknown field .*tolerashuns"),
        ({}, {"options": {"namespace": "x"}}, "namespace is for the whole site"),
        ({}, {"account": "x"}, "account means nothing to Kubernetes\n.*namespace"),
        ({}, {"constraint": "big"}, "not a list of node labels"),
        ({}, {"queue": "a $(b)"}, "Kubernetes says: .*Invalid value"),
    ],
)
def test_mistakes_are_refused_with_their_fix(site, options, shape, complaint):
    with pytest.raises(InputError, match=complaint):
        site(replace(SMALL, **shape), options=options).check()


def test_a_setup_too_long_for_a_variable_is_refused_and_the_longest_runs(site, served):
    with pytest.raises(InputError, match=r"setup is \d+ bytes too long") as raised:
        site(setup="#" * 200_000).check()
    excess = int(raised.value.cause.partition("setup is ")[2].split()[0])
    site(setup="#" * (200_000 - excess)).submit(served.launch(SMALL))
    assert served.read("started")[0]["token"] == "secret-token\n"


def test_the_pilot_is_not_root_has_a_home_and_sees_no_script(site, served):
    site().submit(served.launch(SMALL))
    [pilot] = served.read("started")
    assert pilot["uid"] != 0
    assert pilot["env"]["HOME"] == "/tmp"
    assert {name for name in pilot["env"] if "towline" in name.lower()} == {"TOWLINE_SHARED_PATHS", "TOWLINE_MPI"}


def test_a_waiting_job_says_why_in_kubernetes_words(site, served, namespace):
    set_quota(namespace, {"requests.cpu": "3"})
    adapter = site()
    reasons = {
        adapter.submit(served.launch(WAITING)): "Unschedulable: 0/1 nodes are available",
        adapter.submit(served.launch(replace(SMALL, options={"image": MISSING_IMAGE}))): "ImagePullBackOff: Back-off",
        adapter.submit(served.launch(Shape(4, 600))): "exceeded quota: cap",
    }
    eventually(lambda: all(reasons[tag] in job.reason for tag, job in adapter.poll().items()))
    assert {tag: job.state for tag, job in adapter.poll().items()} == dict.fromkeys(reasons, "pending")


def test_a_quota_on_jobs_means_full_and_leaves_no_secret(site, served, namespace):
    set_quota(namespace, {"count/jobs.batch": "0"})
    site().check()
    with pytest.raises(FullError, match="exceeded quota"):
        site().submit(served.launch(SMALL))
    assert namespace.all("secrets") == []


def test_an_evicted_pod_hands_back_and_is_not_replaced(site, served, namespace):
    adapter, launch = site(), served.launch(SMALL, "stay")
    adapter.submit(launch)
    served.read("started")
    namespace.send("DELETE", f"pods/{namespace.all('pods')[0]['metadata']['name']}")
    # The Job is complete or failed, by whether its controller looked before the pilot had left.
    eventually(lambda: not namespace.all("pods") and not adapter.poll())
    [job] = namespace.all("jobs")
    assert (job["status"].get("succeeded", 0) + job["status"].get("failed", 0), len(served.read("evicted"))) == (1, 1)
    adapter.forget(launch.tag)
    assert namespace.all("jobs") == namespace.all("secrets") == []


def test_forget_removes_the_secret_of_a_job_that_was_never_made(site, served, namespace):
    namespace.front.spoil("POST jobs", lambda *_: None)
    adapter, launch = site(options={"kubeconfig": namespace.front_kubeconfig}), served.launch(SMALL)
    with pytest.raises(OutageError) as raised:
        adapter.submit(launch)
    assert raised.value.uncertain and len(namespace.all("secrets")) == 1
    adapter.forget(launch.tag)
    assert namespace.all("secrets") == []


def test_a_listing_has_every_page_or_fails(site, served, namespace, monkeypatch):
    monkeypatch.setattr("towline_sites.kubernetes.api._PAGE", 1)
    adapter = site(options={"kubeconfig": namespace.front_kubeconfig})
    tags = {adapter.submit(served.launch(WAITING)) for _ in range(3)}
    assert {tag: job.state for tag, job in adapter.poll().items()} == dict.fromkeys(tags, "pending")
    expired = 410, b'{"message": "the continue token is too old"}'
    namespace.front.spoil("GET jobs", lambda asked, forward: expired if "continue=" in asked.path else forward(asked))
    with pytest.raises(SiteError, match="too old"):
        adapter.poll()


def test_a_server_that_hangs_is_given_up(namespace, tmp_path):
    from towline_sites.kubernetes import KubernetesAdapter

    spec = SiteSpec("lab", "kubernetes", (SMALL,), options={"kubeconfig": namespace.front_kubeconfig})
    with contextlib.ExitStack() as stack, pytest.raises(OutageError):
        over = threading.Event()
        stack.callback(over.set)
        namespace.front.spoil("GET jobs", lambda *_: over.wait() and None)
        KubernetesAdapter(spec, tmp_path, timeout=0.2).poll()


def test_a_lapsed_login_is_reported_and_a_renewed_one_is_picked_up(site, namespace, control_plane, tmp_path):
    def log_in(token):
        return write_kubeconfig(tmp_path / "config", control_plane.url, token, control_plane.authority, namespace.name)

    adapter = site(options={"kubeconfig": log_in("lapsed")})
    with pytest.raises(LoginError, match="refused the credentials"):
        adapter.poll()
    log_in("alice")
    assert adapter.poll() == {}


def test_the_first_kubeconfigs_context_counts_unless_one_is_named(site, namespace, tmp_path, monkeypatch):
    other = write_kubeconfig(tmp_path / "other", f"http://127.0.0.1:{free_port()}", "alice", context="other")
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join([namespace.kubeconfig, other]))
    assert site().poll() == {}
    with pytest.raises(OutageError, match="no answer from Kubernetes") as raised:
        site(options={"context": "other"}).poll()
    assert not raised.value.uncertain


def test_within_a_pod_its_service_account_is_used(site, namespace, control_plane, tmp_path, monkeypatch):
    (tmp_path / "token").write_text("alice")
    (tmp_path / "namespace").write_text(namespace.name)
    monkeypatch.setattr("kubernetes.config.incluster_config.SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr("kubernetes.config.incluster_config.SERVICE_CERT_FILENAME", str(control_plane.authority))
    monkeypatch.setattr("towline_sites.kubernetes.api._OWN_NAMESPACE", tmp_path / "namespace")
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", control_plane.url.rpartition(":")[2])
    assert site().poll() == {}


def test_missing_rights_and_an_unusable_kubeconfig_name_their_fix(site, tmp_path):
    with pytest.raises(SiteError, match=r'cannot create resource "jobs".*\nAsk for the Role'):
        site(options={"namespace": "default"}).check()
    (tmp_path / "damaged").write_text("[1")
    for name in ("damaged", "absent"):
        with pytest.raises(SiteError, match=f"cannot use the kubeconfig .*{name}"):
            site(options={"kubeconfig": str(tmp_path / name)}).check()


def test_the_way_back_from_a_distant_cluster_is_unknown(site, tmp_path):
    config = write_kubeconfig(tmp_path / "config", "https://cluster.invalid", "alice")
    assert site(options={"kubeconfig": config}).route() is None
