"""One MPI world across the members of a gang, each run as a slot would run it."""

import contextlib
import os
import re
import secrets
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pytest

from support.commands import eventually
from support.containers import make_busybox_root, prepare_as, tool
from support.namespaces import connect, namespace
from towline_pilot.mpi import check, gang_command, own_addresses, was_broken
from towline_pilot.mpi.meeting import ports

pytestmark = pytest.mark.components

# Like a slot, it gives its process a group, and kills whatever that leaves behind.
SLOT = """
import os, subprocess, sys
from towline_pilot.processes import adopt_orphans, kill_children
adopt_orphans()
member = subprocess.Popen(sys.argv[1:], process_group=0, preexec_fn=lambda: print(os.getpid(), flush=True))
status = member.wait()
kill_children()
sys.exit(status % 256)
"""
RANK = "${PMI_RANK-$PMIX_RANK}"
WORLD_OF_SIX = "world=6 sum=21\n"
# What the site's `mpi` and the task's TOWLINE_MPIEXEC say, and the program that fits.
WAYS = {
    "mpich": ("mpiexec", "mpiexec.mpich", "mpi_program"),
    "openmpi": ("mpiexec", "mpiexec.openmpi", "openmpi_program"),
    "pmi2": ("srun-pmi2", "", "mpi_program"),
    "pmix": ("srun-pmix", "", "openmpi_program"),
}


class Member:
    def __init__(self, home, gang, argv, env, *, image=None, binds=(), prefix=(), path=None, stdin="", **options):
        self.folder, self.temp = home / "work", home / "tmp"
        self.folder.mkdir(parents=True)
        self.temp.mkdir()
        (home / "stdin").write_text(stdin)
        if "stage" in options:
            subprocess.run([options.pop("stage")], cwd=self.folder, check=True)
        env = {"TMPDIR": str(self.temp), **env}
        if image:
            binds = [str(self.temp), *binds]
            options["wrap"] = partial(
                image.command, workdir=str(self.folder), env=env, gpus=False, binds=binds, rank=True
            )
        argv, added = gang_command(gang, argv, env, folder=str(self.folder), temp=str(self.temp), **options)
        with open(home / "stdin") as stdin:
            self.slot = subprocess.Popen(
                [*prefix, sys.executable, "-c", SLOT, *argv],
                env={"PATH": path or os.environ["PATH"], "HOME": str(home), **added},
                cwd=self.folder,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                bufsize=0,
            )
        self.pid = int(self.slot.stdout.readline())
        (home / "pid").write_text(f"{self.pid}\n")

    def finish(self):
        stdout, self.stderr = self.slot.communicate(timeout=120)
        self.status, self.stdout = self.slot.returncode, stdout.decode()
        return self


class Members:
    def __init__(self, home, pilot_environ):
        self.home, self.pilot_environ, self.all = home, pilot_environ, []

    def gang(self, launcher="mpiexec", ranks=(3, 3), hosts=("n1", "n2"), addresses=None):
        addresses = addresses or [own_addresses()] * len(ranks)
        secret = secrets.token_hex(16)
        return {"secret": secret, "ranks": ranks, "hosts": hosts, "addresses": addresses, "launcher": launcher}

    def start(self, gang, place, argv, env=(), **options):
        home = self.home / f"member {len(self.all)}"
        options = {"pilot_environ": self.pilot_environ, **options}
        self.all.append(Member(home, gang | {"place": place}, list(map(str, argv)), dict(env), **options))
        return self.all[-1]

    def start_all(self, gang, argv, env=(), **options):
        return [self.start(gang, place, argv, env, **options) for place in range(len(gang["ranks"]))]


@pytest.fixture
def members():
    with tempfile.TemporaryDirectory() as home:
        members = Members(Path(home), {})
        yield members
        for member in members.all:
            if member.slot.poll() is None:
                os.kill(member.pid, signal.SIGKILL)
                member.finish()


@pytest.fixture(scope="module")
def allocation(slurm):
    """The variables of a job that one step fills, as pilots do."""
    shape = ["--nodes=2", "--ntasks-per-node=1", "--cpus-per-task=4", "--mem=1000", "--gres=gpu:1"]
    job = slurm.run("sbatch", "--parsable", "--output=/dev/null", *shape, "--wrap=srun -c4 sleep 900").strip()
    eventually(lambda: f"{job}.0" in steps(slurm))
    yield {**slurm.env, "SLURM_JOB_ID": job}
    slurm.run("scancel", job)
    eventually(lambda: not slurm.jobs())


def steps(slurm):
    return slurm.run("squeue", "--steps", "--noheader", "--format=%i %j")


@pytest.fixture(params=WAYS)
def way(request, members):
    """The launcher, the environment that a shell script needs, and a fitting program."""
    launcher, mpiexec, program = WAYS[request.param]
    if launcher != "mpiexec":
        members.pilot_environ = request.getfixturevalue("allocation")
    return launcher, {"TOWLINE_MPIEXEC": mpiexec}, request.getfixturevalue(program)


@pytest.fixture(scope="module")
def borrowing_image(mpi_shelf):
    """Open MPI is hundreds of files, so this image borrows the machine's own."""
    home = mpi_shelf / "borrowing"
    image = prepare_as(None, make_busybox_root(home / "root"), home)
    borrowed = ("/usr", "/lib", "/lib64", "/etc/alternatives", "/etc/openmpi", str(mpi_shelf))
    return {"image": image, "binds": [path for path in borrowed if os.path.exists(path)]}


def succeed(gang):
    """Gives the leader's output. The others have none."""
    leader, *others = [member.finish() for member in gang]
    assert leader.status == 0, leader.stderr.decode()
    assert [(other.status, other.stdout, other.stderr) for other in others] == [(0, "", b"")] * len(others)
    return leader.stdout


def test_six_ranks_on_two_members_form_one_world(members, way):
    launcher, _, program = way
    assert succeed(members.start_all(members.gang(launcher), [program, 6])) == WORLD_OF_SIX


def test_ranks_in_a_container_each_form_one_world(members, way, borrowing_image):
    launcher, _, program = way
    assert succeed(members.start_all(members.gang(launcher), [program, 6], **borrowing_image)) == WORLD_OF_SIX


def test_a_node_without_a_launcher_uses_the_images(members, mpi_sif):
    image = prepare_as(None, mpi_sif, members.home)
    gang = members.start_all(members.gang(), ["world", 6], image=image, path=os.path.dirname(tool("apptainer")))
    assert succeed(gang) == WORLD_OF_SIX


@pytest.mark.parametrize("way", ["mpich", "openmpi"], indirect=True)
def test_members_with_different_addresses_form_one_world(members, way):
    with namespace("net") as first, namespace("net") as second:
        connect((first, "10.7.0.1"), (second, "10.7.0.2"))
        entries = [("nsenter", f"--net={network}") for network in (first, second)]
        ask = [sys.executable, "-c", "from towline_pilot.mpi import own_addresses; print(*own_addresses())"]
        addresses = [subprocess.check_output([*entry, *ask], text=True).split() for entry in entries]
        assert addresses == [["10.7.0.1"], ["10.7.0.2"]]
        gang = members.gang(addresses=[["10.8.0.1", *addresses[0]], addresses[1]])
        started = [members.start(gang, place, [way[2], 6], prefix=entries[place]) for place in (0, 1)]
        assert succeed(started) == WORLD_OF_SIX


def test_each_rank_gets_its_own_members_place_and_no_secret(members, way):
    launcher, env, _ = way
    gang = members.gang(launcher, ranks=(1, 2), hosts=("n2", "n1"))
    words = [":", "", "-n", "$(echo no) 'a'\nb", "long" * 30_000]
    script = f"""
        printf '[%s]' "$TMPDIR" "$CUDA_VISIBLE_DEVICES" "$LEADERS" "$@" >rank{RANK}
        [ {RANK} != 1 ] || {{ env; read pid <../pid; cat /proc/$pid/cmdline /proc/$pid/environ; }} >seen
        [ {RANK} != 0 ] || cat; [ {RANK} != 2 ] || echo complaint >&2
    """
    argv = ["sh", "-c", script, "sh", *words]
    member = members.start(gang, 1, argv, env | {"CUDA_VISIBLE_DEVICES": "1"})
    leader = members.start(gang, 0, argv, env | {"CUDA_VISIBLE_DEVICES": "0", "LEADERS": "x"}, stdin="input")
    assert succeed([leader, member]) == "input"
    # Open MPI warns when its remote shell gets to run before it does.
    assert re.sub(rb".*plm:rsh: Warning: setpgid.*\n+", b"", leader.stderr) == b"complaint\n"
    for each, numbers, own in ((leader, [0], ["0", "x"]), (member, [1, 2], ["1", ""])):
        expected = "".join(f"[{word}]" for word in (each.temp, *own, *words))
        found = {path.name: path.read_text() for path in each.folder.glob("rank*")}
        assert found == {f"rank{number}": expected for number in numbers}
    seen = (member.folder / "seen").read_text()
    assert "TOWLINE_GANG_1=" in seen and gang["secret"] not in seen


def test_a_whole_environment_replaces_the_pilots(members):
    env = {"PATH": os.defpath, "TOWLINE_MPIEXEC": "mpiexec.mpich"}
    gang = members.start_all(members.gang(ranks=(1, 1)), ["sh", "-c", "echo ${HOME-unset}"], env, whole_env=True)
    assert succeed(gang) == "unset\n" * 2


@pytest.mark.parametrize("way", ["mpich", "openmpi", "pmi2"], indirect=True)
def test_two_worlds_run_together_with_the_layouts_asked_for(members, way):
    launcher, env, program = way
    gangs = []
    for ours, theirs, ranks in (("a", "b", (3, 1)), ("b", "a", (1, 2))):
        meet = f"touch {members.home}/{ours} {RANK}; until [ -e {members.home}/{theirs} ]; do sleep 0.05; done"
        argv = ["sh", "-c", f"{meet}; exec {program} {sum(ranks)}"]
        gangs.append(members.start_all(members.gang(launcher, ranks), argv, env))
    assert [succeed(gang) for gang in gangs] == ["world=4 sum=10\n", "world=3 sum=6\n"]
    layouts = [[sorted(os.listdir(member.folder)) for member in gang] for gang in gangs]
    assert layouts == [[["0", "1", "2"], ["3"]], [["0"], ["1", "2"]]]


@pytest.mark.parametrize("way", ["mpich", "pmix"], indirect=True)
def test_a_rank_that_fails_before_mpi_init_ends_the_world_with_its_status(members, way):
    launcher, env, program = way
    argv = ["sh", "-c", f"[ {RANK} != 1 ] || exit 6; exec {program} 2"]
    leader, member = [each.finish() for each in members.start_all(members.gang(launcher, (1, 1)), argv, env)]
    assert (leader.status, member.status) == (6, 0)
    assert b"on n2, a rank ended with status 6" in leader.stderr


@pytest.mark.parametrize(
    ("way", "place", "number"),
    [
        ("mpich", 0, signal.SIGKILL),
        ("mpich", 1, signal.SIGTERM),
        ("openmpi", 0, signal.SIGTERM),
        ("openmpi", 1, signal.SIGKILL),
        ("pmi2", 0, signal.SIGKILL),
        ("pmix", 1, signal.SIGKILL),
    ],
    indirect=["way"],
)
def test_a_members_end_breaks_the_gang_and_leaves_nothing(request, members, way, place, number):
    launcher, env, _ = way
    gang = members.start_all(members.gang(launcher, (1, 1)), ["sh", "-c", "echo $$; exec sleep 600"], env)
    ranks = [os.pidfd_open(int(gang[0].slot.stdout.readline())) for _ in gang]
    (os.killpg if number == signal.SIGTERM else os.kill)(gang[place].pid, number)
    ended, other = gang[place].finish(), gang[1 - place].finish()
    assert ended.status != 0 and not was_broken(ended.status, ended.stderr)
    assert was_broken(other.status, other.stderr), other.stderr
    for rank in ranks:
        assert select.select([rank], [], [], 0)[0]
        os.close(rank)
    if launcher != "mpiexec":
        eventually(lambda: "towline-mpi" not in steps(request.getfixturevalue("slurm")))


def test_no_rank_starts_until_all_members_have_met_and_strangers_do_not_count(members, mpi_program):
    gang = members.gang(ranks=(1, 1, 1), hosts=("n1", "n2", "n3"))
    argv, env = ["sh", "-c", f"touch ran; exec {mpi_program} 3"], {"TOWLINE_MPIEXEC": "mpiexec.mpich"}
    taken, free, *_ = ports(gang["secret"])
    with socket.create_server(("127.0.0.1", taken)) as squatter:
        early = members.start(gang, 1, argv, env, patience=0.1)
        for _ in range(3):
            with squatter.accept()[0] as visitor:
                visitor.sendall(b"n" * 16 + b'0123 {"order": "over"}\n')
        leader = members.start(gang, 0, argv, env)
        eventually(lambda: turns_strangers_away(free))
    assert not list(members.home.rglob("ran"))
    assert succeed([leader, early, members.start(gang, 2, argv, env)]) == "world=3 sum=6\n"


def turns_strangers_away(port):
    with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)) as stranger:
        stranger.sendall(b"n" * 16 + b'0123 {"place": 2}\n')
        return b"order" not in stranger.makefile("rb").read()
    return False


def test_a_leader_that_stays_unreachable_is_named(members):
    with namespace("net") as alone:
        gang = members.gang(addresses=[["10.7.0.1"], ["10.7.0.2"]])
        member = members.start(gang, 1, ["true"], prefix=("nsenter", f"--net={alone}"), patience=0.2).finish()
    assert member.status == 1
    assert b"n2 could not reach n1 for 0.2 seconds, at 10.7.0.1 (Network is unreachable)" in member.stderr


@pytest.mark.parametrize(("way", "misfit"), [("pmix", "mpi_program"), ("pmi2", "openmpi_program")], indirect=["way"])
@pytest.mark.parametrize("hidden", [False, True])
def test_a_program_that_does_not_fit_srun_fails_instead_of_running_worlds_of_one(request, members, way, misfit, hidden):
    argv = [*(["env"] if hidden else []), request.getfixturevalue(misfit), 1]
    leader, member = [each.finish() for each in members.start_all(members.gang(way[0], (1, 1)), argv)]
    assert leader.status != 0 and (leader.stdout, member.status) == ("", 0)
    assert b"in the site file" in leader.stderr


class TestCheck:
    @pytest.fixture
    def node(self, tmp_path, monkeypatch, allocation):
        """Gives the environment of a node on which MPICH is loaded."""
        for name, value in {**allocation, "SLURMD_NODENAME": "n2"}.items():
            monkeypatch.setenv(name, value)
        (tmp_path / "bin").mkdir()
        for name in ("mpicc", "mpiexec"):
            (tmp_path / "bin" / name).symlink_to(shutil.which(f"{name}.mpich"))
        return {"PATH": f"{tmp_path}/bin:{os.defpath}"}

    @pytest.mark.parametrize("launcher", ["mpiexec", "srun-pmi2"])
    def test_a_launcher_that_fits_passes(self, node, tmp_path, launcher):
        assert (
            check(launcher, str(tmp_path), node)
            == f"{launcher} started one world of 2 ranks, with {tmp_path}/bin/mpicc"
        )

    @pytest.mark.parametrize(("launcher", "cause"), [("mpiexec", "a world of one"), ("srun-pmix", "uses MPICH")])
    def test_a_mismatch_is_caught(self, node, tmp_path, launcher, cause):
        with pytest.raises(ValueError, match=f"{cause}.* srun-pmi2 for MPICH"):
            check(launcher, str(tmp_path), node | {"TOWLINE_MPIEXEC": "mpiexec.openmpi"})

    @pytest.mark.parametrize(("lacking", "used"), [(["mpicc"], "mpi4py"), (["mpicc", "python3"], "libmpi")])
    def test_a_node_without_a_compiler_is_checked_all_the_same(self, tmp_path, lacking, used):
        for name in lacking:
            (tmp_path / name).symlink_to("/bin/false")
        verdict = check("mpiexec", str(tmp_path), {"PATH": f"{tmp_path}:{os.defpath}"})
        assert "one world of 2 ranks" in verdict and used in verdict


@pytest.mark.thorough
def test_the_hdf5_example_reads_each_members_own_copy(members):
    example, gang = Path(__file__).parents[2] / "examples" / "hdf5", members.gang(ranks=(1, 1))
    argv = [example / "longest_axis.py", "samples.h5"]
    env = {"OMP_NUM_THREADS": "1", "OMPI_MCA_mpi_yield_when_idle": "1"}
    started = members.start_all(gang, argv, env, stage=example / "make_data.py")
    assert succeed(started) == "2 ranks: axis 7 is the longest, with a variance of 9.0\n"
