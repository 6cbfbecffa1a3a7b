"""Site files: what they mean, and what each mistake is told."""

import pytest

from towline_core.errors import InputError, Position
from towline_core.site import Shape, SiteSpec
from towline_core.site_file import read_site_file
from towline_wire.units import GB

HEAD = 'name = "lab"\nkind = "slurm"\n'
SHAPE = '[[shapes]]\ncpus = 8\nwalltime = "2h"\n'

FULL = '''\
name = "mlp"
kind = "slurm"
setup = """
[[shapes]]
cpus = 'not a key'
"""
scratch = "/disk/$USER"
broker_url = "https://head:8650/"
python = "~/bin/python"
start = 'TARGET.Owner != "mallory"'
max_allocations = 20
idle_timeout = 30
orphan_timeout = "1h30m"
users = [
    "alice",  # [
    "bob",
]
share = "trusted"
mpi = "mpiexec"

[attributes]
HasStaging = true
Versions = [1, 2.5, "x"]

[[shapes]]
cpus = 1
walltime = "1-00:00:00"

[[shapes]]
queue = "gpu"
nodes = 2
cpus = 8
memory = "32 GiB"
gpus = 1
walltime = "2h"
account = "physics"
qos = "high"
constraint = "a100|h100"
reservation = "r1"
directives = ["--exclusive"]
'''


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read_text(text, encoding="utf-8"):
        path = tmp_path / "site.toml"
        path.write_bytes(text.encode(encoding))
        return read_site_file(path.relative_to(tmp_path))

    return read_text


def test_the_smallest_file_takes_the_defaults(read):
    spec = read(HEAD + SHAPE)
    assert spec == SiteSpec("lab", "slurm", (Shape(8, 7200),))
    assert (spec.max_allocations, spec.idle_timeout, spec.orphan_timeout) == (10, 120, 7200)


def test_every_key_is_read(read):
    assert read(FULL) == SiteSpec(
        name="mlp",
        kind="slurm",
        setup="[[shapes]]\ncpus = 'not a key'\n",
        scratch="/disk/$USER",
        broker_url="https://head:8650",
        python="~/bin/python",
        start='TARGET.Owner != "mallory"',
        max_allocations=20,
        idle_timeout=30,
        orphan_timeout=5400,
        users=("alice", "bob"),
        share="trusted",
        attributes={"HasStaging": True, "Versions": [1, 2.5, "x"]},
        shapes=(
            Shape(1, 86400),
            Shape(8, 7200, 32 * GB, 1, 2, "gpu", "physics", "high", "a100|h100", "r1", directives=("--exclusive",)),
        ),
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(read, encoding):
    assert read(FULL.replace("\n", "\r\n"), encoding) == read(FULL)


def top(line):
    return f"{HEAD}{line}\n{SHAPE}"


def shape(line):
    return f"{HEAD}[[shapes]]\n{line}\n"


@pytest.mark.parametrize(
    ("text", "line", "cause", "fix"),
    [
        (shape("walltime = 2h"), 4, "not valid TOML", 'Write walltime = "2h".'),
        (shape("cpus: 8"), 4, "not valid TOML", "Write cpus = 8."),
        (shape("queue = \u201cgpu\u201d"), 4, "not valid TOML", "straight quotes"),
        (top('setup = """\nmodule load x'), 3, "unterminated string", "close every quote"),
        (top('setup = "grep \\d x"'), 3, "not valid TOML", "single quotes"),
        (HEAD + SHAPE + "cpus = 4\n", 6, "cannot overwrite", "own [[shapes]]"),
        (HEAD + "[shapes]\n[shapes]\n", 4, "not valid TOML", "[[shapes]]"),
        (HEAD + SHAPE.replace("[[shapes]]", "[shapes]"), 3, "single table", "[[shapes]]"),
        (HEAD + SHAPE.replace("shapes", "shape"), 3, "unknown key 'shape'", "Did you mean shapes?"),
        (top("max_alocations = 3"), 3, "unknown key 'max_alocations'", "Did you mean max_allocations?"),
        (top("colour = 3"), 3, "unknown key 'colour'", "The keys here are name, kind"),
        (shape('partition = "gpu"'), 4, "unknown key 'partition'", "Did you mean queue?"),
        (HEAD + SHAPE + "max_allocations = 3\n", 6, "belongs to the site", "Move it above"),
        (top('[attributes]\nsetup = "x"'), 4, "belongs to the site", "Move it above"),
        (top("cpus = 4"), 3, "belongs to a shape", "below a [[shapes]]"),
        (shape('cpus = "8"'), 4, 'whole number from 1 to a million, not "8"', "cpus = 4"),
        (shape("cpus = true"), 4, "not true", "cpus = 4"),
        (shape("cpus = 0"), 4, "from 1", "cpus = 4"),
        (shape("walltime = 120"), 4, "walltime = 120 has no unit", '"120m" or "120h"'),
        (shape('walltime = "120"'), 4, "has no unit", '"120m"'),
        (shape("memory = 32"), 4, "has no unit", '"32MB" or "32GB"'),
        (shape('memory = "lots"'), 4, "memory: 'lots' is not a size", "512MB"),
        (shape('memory = "0GB"'), 4, "too little", "1MB"),
        (shape('walltime = "2:00"'), 4, "not a duration", "2h"),
        (shape("walltime = 02:00:00"), 4, "in quotes, not 02:00:00", 'walltime = "2h"'),
        (shape('walltime = "0s"'), 4, "too short", "1s"),
        (shape('queue = ""'), 4, "empty", "leave it out"),
        (shape('directives = ["exclusive"]'), 4, "starting with a dash", "--exclusive"),
        (shape("cpus = 4"), 3, "this shape has no walltime", 'walltime = "2h"'),
        (HEAD, None, "this site has no shapes", "[[shapes]]"),
        ("", None, "this site has no name", 'name = "cluster"'),
        ('name = "../x"', 1, "cannot be a site's name", "letters"),
        ('kind = "Slurm"', 1, "unknown kind 'Slurm'", "Did you mean slurm?"),
        ('kind = "condor"', 1, "unknown kind 'condor'", "slurm, pbs"),
        (top('mpi = "srun-pmi"'), 3, "unknown mpi", "Did you mean srun-pmi"),
        (top('shared_paths = ["~/data"]'), 3, "whole paths", "/data"),
        (top('forecast = "ftp://host/grid.csv"'), 3, "a file, or an https://", "grid.csv"),
        (top('ssh = "-oProxyCommand=x"'), 3, "a host as you name it", "alice@"),
        (top('ssh = "mlp -p 22"'), 3, "options in ssh_options", "alice@"),
        (top('ssh = "a"\nssh_options = ["-J gateway"]'), 4, "not one option", "each word on its own"),
        (top('ssh = "a"\nssh_options = ["-v", "reboot"]'), 4, "'reboot'", "each word on its own"),
        (top('ssh = "a"\nssh_options = ["-J"]'), 4, "has no value", "gateway"),
        (top('ssh_options = ["-4"]'), 3, "but no ssh", "ssh ="),
        (top('hosts = ["a"]'), 3, 'only kind = "ssh"', "login node"),
        (top("").replace("slurm", "ssh"), None, "needs hosts", "hosts ="),
        (top('run_as = "user"').replace("slurm", "ec2"), 3, "takes no run_as", "Remove"),
        (top('run_as = "alice"'), 3, '"user" or left out', 'run_as = "user"'),
        (top("max_spend = 10"), 3, "needs a price", "price = 0.10"),
        (top('options.image = "x"'), 3, "slurm has no options", "directives"),
        (shape('price = "$2"'), 4, "without a currency", "0.25"),
        (shape('reservation_start = "soon"'), 4, "a date and a time", "T09:00"),
        (HEAD + SHAPE + "reservation_end = 2031-05-04T09:00:00Z", 3, "not its name", "reservation ="),
        (top('users = "alice"'), 3, "must be a list", '["alice", "bob"]'),
        (top('share = "yes"'), 3, '"trusted" or left out', 'share = "trusted"'),
        (top('scratch = "tmp"'), 3, "starts with /", "/scratch"),
        (top('broker_url = "head:8650"'), 3, "https://", "https://head:8650"),
        (top('broker_url = "https://head:port"'), 3, "https://", "https://head:8650"),
        (top("idle_timeout = nan"), 3, "a duration", "2h"),
        (top('setup = "a\\u0000"'), 3, "NUL", "Remove"),
        (top('[attributes]\n"has gpu" = true'), 4, "attribute's name", "underscores"),
        (top("[attributes]\nFast = true\nFAST = true"), 5, "ignore case", "Remove"),
        (top("attributes.Since = 2020-01-01"), 3, "not 2020-01-01", "Since = true"),
        (HEAD + 'shapes = [{cpus = 0, walltime = "1h"}]', 3, "from 1", "cpus = 4"),
        (HEAD + SHAPE + "[shapes.extra]\n", 6, "unknown key 'extra'", "The keys here"),
        (FULL.replace("cpus = 8", "cpus = -8"), 32, "not -8", "cpus = 4"),
        ("a = " + "[" * 5000, None, "nested too deeply", "site file"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_mistake_is_told_its_line_cause_and_fix(read, text, line, cause, fix):
    with pytest.raises(InputError) as raised:
        read(text)
    assert cause in raised.value.cause
    assert fix in raised.value.fix
    assert raised.value.place == Position("site.toml", line)


def test_a_reservations_window_is_a_toml_time_or_text(read):
    window = 'reservation = "r"\nreservation_start = 2031-05-04T09:00:00+02:00\nreservation_end = "2031-05-04 08:00Z"'
    [booked] = read(HEAD + SHAPE + window).shapes
    assert (booked.reservation_start, booked.reservation_end) == (1935644400, 1935648000)


def test_ssh_finds_its_files_from_any_folder(read, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/alice")
    spec = read(top('ssh = "mlp"\nssh_options = ["-F", "config", "-i", "~/key", "-p2222"]'))
    assert spec.ssh_options == ("-F", str(tmp_path / "config"), "-i", "/home/alice/key", "-p2222")


def test_start_must_be_an_expression(read):
    with pytest.raises(InputError, match=r"site\.toml:3: start is not a ClassAd expression"):
        read(top('start = "Memory >"'))
