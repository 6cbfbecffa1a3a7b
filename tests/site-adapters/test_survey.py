"""Drafts of site files: from real Slurm and Grid Engine, recordings of OpenPBS, and stand-ins for Torque and LSF."""

import json
import math
import subprocess
import sys
import tomllib
from pathlib import Path
from shlex import quote

import pytest

from support.batch import write_command
from towline.cli.drafting import auto_site
from towline_core.errors import InputError, TowlineError
from towline_core.site import Shape, SiteSpec
from towline_core.site_file import parse_site, read_site_file
from towline_sites import SiteError, open_adapter
from towline_sites.shell import LocalShell
from towline_sites.survey import draft_site, sizing
from towline_sites.survey.cluster import Limits, Node, Queue
from towline_sites.survey.text import Entry, site_text
from towline_wire.units import GB, MB

real = pytest.mark.components

HOURS = 4 * 3600
USER = LocalShell().account().name
RECORDINGS = Path(__file__).parents[1] / "support" / "openpbs"


def recorded(name):
    [path] = RECORDINGS.glob(f"???-{name}.json")
    return json.loads(path.read_text())["stdout"]


@pytest.fixture
def commands(tmp_path, monkeypatch):
    """Installs a command that answers by its first word, and fails at any other. No others are on the PATH."""
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))

    def install(name, answers):
        cases = "".join(f"{pattern}) printf %s {quote(text)};;\n" for pattern, text in answers.items())
        write_command(tmp_path / "bin", name, f'case "$*" in\n{cases}*) echo "{name}: bad usage" >&2; exit 2;;\nesac')

    return install


@pytest.fixture
def openpbs(commands):
    def install(queues=None, nodes=None, default="workq"):
        server = recorded("qstat-B-json").replace('"workq"', json.dumps(default))
        listed = json.dumps({"Queue": queues}) if queues else recorded("qstat-Q-json")
        commands("qstat", {"-B*": server, "-Q*": listed})
        commands("pbsnodes", {"-a*": json.dumps({"nodes": nodes}) if nodes else recorded("pbsnodes-json-vnodes")})
        commands("qselect", {"-u*": ""})
        commands("id", {"-Gn": "lab staff\n"})

    return install


def uncommented(text):
    """The site with every shape that the draft offers."""
    keys = ("# [[", "# queue =", "# cpus =", "# memory =", "# gpus =", "# walltime =")
    return parse_site("\n".join(line[2:] if line.startswith(keys) else line for line in text.split("\n")), Path("x"))


def test_openpbs_gives_its_default_queue_and_the_rest_as_comments(openpbs):
    openpbs()
    draft = draft_site()
    plain, gpu = Shape(8, HOURS, 14 * GB, queue="workq"), Shape(4, HOURS, 7 * GB, 1, queue="workq")
    assert draft.spec == SiteSpec("head", "pbs", (plain, gpu))
    others = uncommented(draft.text).shapes[2:]
    assert [(shape.queue, shape.walltime) for shape in others] == [("short", 1800), ("route", 1800)]
    for remark in ("closed is closed", "stopped is stopped", "private is for other users"):
        assert remark in draft.text


def test_pbs_routes_access_lists_and_tied_nodes_are_followed(openpbs):
    def node(cpus, gpus=0, **more):
        return {"resources_available": {"ncpus": cpus, "mem": "512gb", "ngpus": gpus, **more}}

    queues = {
        "in": {"route_destinations": "theirs,wide,small", "resources_max": {"walltime": "02:00:00"}},
        "theirs": {"acl_user_enable": "True", "acl_users": f"-{USER},+*"},
        "wide": {"resources_min": {"ncpus": 32}, "from_route_only": "True"},
        "small": {"resources_max": {"ncpus": 4}, "from_route_only": "True", "default_chunk": {"Qlist": "cpu"}},
        "ampere": {"acl_group_enable": "True", "acl_groups": "staff"},
        "R190": json.loads(recorded("qstat-Q-json-reservation"))["Queue"]["R190"],
    }
    openpbs(queues, {"c": node(64, Qlist="x,cpu"), "d": node(2), "g": node(32, 4) | {"queue": "ampere"}}, "in")
    draft = draft_site(account="p1")
    sizes = {"cpus": 4, "walltime": 7200, "memory": 16 * GB, "account": "p1"}
    assert draft.spec.shapes == (Shape(**sizes, queue="in"), Shape(**sizes, gpus=1, queue="ampere"))
    assert uncommented(draft.text).shapes == draft.spec.shapes


def test_torque_is_told_from_pbs(commands):
    queues = (
        "Queue: batch\n    resources_max.walltime = 01:30:00\n    resources_default.neednodes = thin\n\n"
        "Queue: gpu\n    resources_default.neednodes = tesla\n\nQueue: old\n    enabled = False\n"
    )
    node = "{}\n     np = {}\n     properties = {}\n     status = ncpus=1,physmem=16777216kb,totmem=1kb\n{}\n"
    server = "Server: hpc.example.org\n    default_queue = batch\n    pbs_version = 6.1.3\n"
    commands("qstat", {"'-B -f'": server, "'-Q -f'": queues})
    commands("pbsnodes", {"-a": node.format("a", 16, "ib,thin", "") + node.format("b", 8, "tesla", "     gpus = 4\n")})
    commands("qselect", {"-u*": ""})
    shapes = (Shape(8, 5400, 7 * GB, queue="batch"), Shape(2, 5400, 3600 * MB, 1, queue="gpu"))
    assert draft_site().spec == SiteSpec("hpc", "torque", shapes)


def test_lsf_limits_host_groups_and_gpus_are_read(commands):
    def queue(name, remark="", status="Open:Active", limits="", hosts="all"):
        return (
            f"QUEUE: {name}\n  -- Jobs.  {remark}\n\nPRIO NICE STATUS\n 30 20 {status}\n{limits}\nHOSTS:  {hosts}\n\n"
        )

    limits = (
        "DEFAULT LIMITS:\n RUNLIMIT\n 10.0 min\n\nMAXIMUM LIMITS:\n"
        " CPULIMIT      RUNLIMIT\n 9.0 min of a1  90.0 min of a1\n"
        "\n TASKLIMIT\n 1 2 6\n\n STACKLIMIT MEMLIMIT\n  8192 K      10 G\n"
    )
    queues = [
        queue("priority"),
        queue("normal", "This is the default queue.", limits=limits, hosts="thin/+2"),
        queue("volta", hosts="g1"),
        queue("shut", status="Closed:Active"),
    ]
    hosts = "HOST_NAME type model cpuf ncpus maxmem maxswp server RESOURCES\n"
    hosts += (
        "a1 X86_64 E5 1.0 24 251.5G 4G Yes ()\ng1 X86_64 E5 1.0 8 64G - Yes (mg)\nlogin X86_64 E5 1.0 - - - No ()\n"
    )
    commands("lsid", {"''": "IBM Spectrum LSF 10.1\n\nMy cluster name is farm\nMy master name is a1\n"})
    commands("bqueues", {f"'-l -u {USER}'": "".join(queues), "normal|volta": "QUEUE_NAME\n"})
    commands("lshosts", {"-w": hosts, "-gpu": "HOST_NAME gpu_id gpu_model\ng1   0 V100\n     1 V100\n"})
    commands("bhosts", {"'-w thin'": "HOST_NAME STATUS\na1 ok\n", "'-w g1'": "HOST_NAME STATUS\ng1 ok\n"})
    commands("bjobs", {"-u*": "No unfinished job found\n"})
    draft = draft_site()
    shapes = (Shape(6, 5400, 10 * GB, queue="normal"), Shape(4, 5400, 10 * GB, 1, queue="volta"))
    assert draft.spec == SiteSpec("farm", "lsf", shapes)
    assert [shape.queue for shape in uncommented(draft.text).shapes[2:]] == ["priority"]


def test_without_a_default_no_special_queue_is_chosen():
    plain, gpu = Node(64, 256 * GB, 0), Node(64, 256 * GB, 4)
    sizes = {"debug": [plain] * 9, "bigmem": [plain] * 9, "a100": [gpu] * 9, "gpu-long": [gpu], "cpu": [plain]}
    queues = [Queue(name, False, tuple(nodes), Limits()) for name, nodes in sizes.items()]
    assert [queue.name for queue in sizing.cpu_queues(queues)] == ["cpu"]
    assert [queue.name for queue in sizing.gpu_queues(queues)] == ["a100"]
    assert sizing.cpu_queues(queues[:-1]) == []


def test_where_jobs_get_whole_nodes_the_shape_uses_one_but_gpus_are_left_to_the_user():
    queue = Queue("gpu", False, (Node(64, 100 * GB, 4),), Limits(least_cpus=math.inf))
    assert sizing.shape_for(queue, gpu=True) == Shape(64, HOURS, 90 * GB, 4, queue="gpu")
    assert sizing.gpu_shape_beside(Shape(8, HOURS), queue) is None


def test_names_and_words_from_the_cluster_stay_text():
    odd = 'a "b" \\ $(c)\n[[shapes]]\r\x7f\x1b[0m é\u2028'
    shape = Shape(1, 90061, queue=odd)
    entries = [Entry(odd, shape, in_use=True), Entry(odd, shape)]
    text = site_text(SiteSpec("lab", "pbs", ()), entries, (odd, odd))
    assert parse_site(text, Path("x")) == SiteSpec("lab", "pbs", (shape,))


def test_no_batch_system_is_a_clear_error_that_quotes_those_that_are_down(commands):
    commands("scontrol", {"ping": "Slurmctld(primary) at head is DOWN\n"})
    with pytest.raises(SiteError, match=r"no Slurm, .* answers on this machine\n  scontrol says: .* is DOWN\nRun"):
        draft_site()
    with pytest.raises(SiteError, match="no lsf server answers on this machine\n  cannot run lsid"):
        draft_site(kind="lsf")


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"kind": "slrum"}, "Did you mean slurm?"),
        ({"name": "a b"}, "cannot be a site's name"),
        ({"ssh": "-V"}, "must be a host"),
        ({"ssh": "head", "ssh_options": ["ls"]}, "not one option"),
        ({"ssh_options": ["-v"]}, "Add --ssh"),
    ],
)
def test_bad_values_are_refused_before_anything_runs(commands, given, words):
    with pytest.raises(InputError, match=words):
        draft_site(**given)


def test_auto_says_in_one_line_what_it_chose_or_why_it_cannot(openpbs, capsys):
    openpbs()
    assert auto_site().name == "head"
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("\n"), "in queue workq" in printed.err) == ("", 1, True)
    openpbs({"workq": {"enabled": "False"}})
    with pytest.raises(TowlineError, match="no ordinary queue"):
        auto_site()


def test_the_command_line_loads_no_adapter_until_it_is_needed():
    code = "import sys, towline.cli.drafting; sys.exit('towline_sites.survey' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@real
def test_site_init_drafts_a_real_slurm_behind_ssh_and_queues_nothing(slurm, ssh_servers, towline, tmp_path):
    head = ssh_servers.login_node(slurm.env)
    login = ["--ssh", head.destination, *(word for option in head.options for word in ("--ssh-option", option))]
    towline("site", "init", *login, "-o", "site.toml")
    spec = read_site_file(towline.work / "site.toml")
    shapes = (Shape(4, HOURS, 7 * GB, queue="batch"), Shape(2, HOURS, 3600 * MB, 1, queue="batch"))
    assert spec == SiteSpec("sandbox", "slurm", shapes, head.destination, head.options, spool="~/.towline-spool")
    offered = uncommented((towline.work / "site.toml").read_text())
    assert (offered.shapes[2].queue, offered.shapes[2].walltime) == ("short", 120)
    open_adapter(offered, tmp_path).check()
    assert "exists already" in towline("site", "init", *login, "-o", "site.toml", status=2).stderr
    assert (slurm.jobs(), (towline.home / "broker.json").exists()) == ([], False)


@real
def test_a_shape_that_slurm_refuses_is_commented_out_with_its_words(slurm, towline, tmp_path):
    rule = (
        'case "$*" in *--gres*) echo no GPUs for you >&2;; *--account=*) exec {} "$@";; *) echo say who pays >&2;; esac'
    )
    write_command(tmp_path / "bin", "sbatch", rule.format(slurm.run("which", "sbatch").strip()) + "; exit 1")
    env = {**slurm.env, "PATH": f"{tmp_path}/bin:{towline.env['PATH']}"}
    refused = towline("site", "init", status=1, **env)
    assert "shapes" not in tomllib.loads(refused.stdout)
    assert "say who pays" in refused.stdout and "say who pays" in refused.stderr
    draft = towline.json("site", "init", "--account", "p1", "--name", "mine", **env)
    assert SiteSpec.from_dict(draft["site"]) == parse_site(draft["toml"], Path("x"))
    assert (draft["site"]["name"], [shape["gpus"] for shape in draft["site"]["shapes"]]) == ("mine", [0])
    assert "no GPUs for you" in draft["toml"]


@real
def test_a_real_grid_engine_is_found_beside_slurms_commands(gridengine, monkeypatch, tmp_path):
    for name, value in gridengine.env.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "slurm.conf").write_text("ClusterName=gone\nSlurmctldHost=localhost\nSlurmctldPort=1\n")
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    draft = draft_site()
    offered = uncommented(draft.text).shapes
    assert draft.spec.kind == "gridengine"
    expected = [("all.q", 0, HOURS), ("all.q", 1, HOURS), ("short.q", 0, 120)]
    assert [(shape.queue, shape.gpus, shape.walltime) for shape in offered] == expected
    assert offered[0].cpus == 8
    open_adapter(uncommented(draft.text), tmp_path).check()
