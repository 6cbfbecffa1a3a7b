"""One MPI world on one node: the choice of launcher, and real worlds under MPICH and Open MPI."""

import os
import select
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from support.containers import as_user, folder_of, make_busybox_root, prepare_as, tool
from support.mpi import without_network
from towline_pilot.mpi import mpi_available, mpi_command

LAUNCHERS = ["mpiexec.mpich", "mpiexec.openmpi"]
# Prints its own path, then runs one rank.
STAND_IN = """#!/bin/sh
[ "$1" = --version ] && echo '%s' && exit
echo "$0"
while [ "$1" != -n ]; do shift; done
shift 2
exec "$@"
"""


def executable(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


class TestChoice:
    @pytest.fixture(autouse=True)
    def node(self, tmp_path):
        """Two installations of stand-ins, and a PATH with nothing else but the tools that the choice uses."""
        self.root = tmp_path.resolve()
        self.openmpi = executable(self.root / "open mpi/bin/mpiexec", STAND_IN % "mpiexec (OpenRTE) 4.1.4")
        self.mpich = executable(self.root / "mpich/bin/mpiexec", STAND_IN % "HYDRA build details:")
        self.tools = self.root / "tools"
        self.tools.mkdir()
        for name in ("head", "grep", "printf"):
            (self.tools / name).symlink_to(shutil.which(name))

    def launch(self, argv, on_path, **env):
        path = os.pathsep.join(str(folder) for folder in [*(each.parent for each in on_path), self.tools])
        env = {"PATH": path, **env}
        return subprocess.run(mpi_command(argv, 2), env=env, capture_output=True, text=True, start_new_session=True)

    def program(self, holding=""):
        return str(executable(self.root / "program", f": {holding}\n"))

    @pytest.mark.parametrize("mark", ["libmpich.so.12", "libmpi.so.12", "MPIR_Err_create_code"])
    def test_the_programs_own_mpi_beats_the_order_of_path(self, mark):
        assert self.launch([self.program(mark)], [self.openmpi, self.mpich]).stdout == f"{self.mpich}\n"

    def test_the_launcher_beside_the_library_needs_no_path(self):
        library = self.root / "open mpi/lib64/libmpi.so.40"
        executable(self.tools / "ldd", f"#!/bin/sh\necho '\tlibmpi.so.40 => {library} (0x00007f00)'\n")
        assert self.launch([self.program()], [self.mpich]).stdout == f"{self.openmpi}\n"

    def test_a_python_script_is_judged_by_what_mpi4py_loads(self):
        mapped = f"7f00-7f10 r--p 00000000 fe:00 42    {self.root}/mpich/lib/libmpi.so.12.5.0"
        python = executable(self.tools / "python3", f"#!/bin/sh\n[ \"$1\" != -c ] || echo '{mapped}'\n")
        script = executable(self.root / "script", f"#!{python} -u\n")
        for argv in (["python3", "script.py"], [str(script)]):
            assert self.launch(argv, [self.openmpi]).stdout == f"{self.mpich}\n"

    def test_a_wrapper_gets_the_first_on_path_unless_the_user_chooses(self):
        wrapper = [str(executable(self.root / "wrapper", "#!/bin/sh\n# libmpich.so\nexit 5\n"))]
        guessed = self.launch(wrapper, [self.openmpi, self.mpich])
        assert (guessed.returncode, guessed.stdout) == (5, f"{self.openmpi}\n")
        assert "set TOWLINE_MPIEXEC" in guessed.stderr
        chosen = self.launch(wrapper, [self.openmpi], TOWLINE_MPIEXEC=str(self.mpich))
        assert (chosen.returncode, chosen.stdout, chosen.stderr) == (5, f"{self.mpich}\n", "")

    def test_what_is_missing_is_named(self):
        failures = {
            "needs an MPI launcher": self.launch(["printf"], []),
            "needs an OpenMPI launcher": self.launch([self.program("libmpi.so.40")], [self.mpich]),
            "names nothing, which was not found": self.launch(["printf"], [self.mpich], TOWLINE_MPIEXEC="nothing"),
            "nothing was not found": self.launch(["nothing"], [self.mpich]),
        }
        for message, done in failures.items():
            assert (done.returncode, done.stdout) == (127, "")
            assert message in done.stderr

    def test_a_terminated_world_never_counts_as_a_success(self):
        argv = [str(executable(self.root / "wrapper", "#!/bin/sh\ntrap 'exit 0' TERM\nkill -TERM 0\n"))]
        assert self.launch(argv, [self.mpich]).returncode == 143

    def test_availability_follows_path_and_the_users_choice(self):
        assert mpi_available({"PATH": str(self.mpich.parent)})
        assert not mpi_available({"PATH": str(self.tools)})
        assert mpi_available({"PATH": str(self.tools), "TOWLINE_MPIEXEC": str(self.mpich)})


def start(argv, uid=None, cwd="/", **env):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    env = {"PATH": os.environ["PATH"], **env}
    return subprocess.Popen(
        without_network(as_user(argv, uid)), env=env, cwd=cwd, text=True, start_new_session=True, **pipes
    )


def finish(process, stdin=""):
    stdout, stderr = process.communicate(stdin)
    assert process.returncode == 0, stderr
    return stdout


@pytest.fixture(params=["mpi_program", "openmpi_program"])
def program(request):
    return str(request.getfixturevalue(request.param))


@pytest.mark.components
class TestWorlds:
    def test_either_mpi_gives_one_world_with_an_awkward_tmpdir(self, program, other_uid):
        with folder_of(other_uid) as home:
            tmp = home / ("long " * 40) / "a,b:c"
            subprocess.run(as_user(["mkdir", "-p", tmp], other_uid), check=True)
            world = start(mpi_command([program, "4"], 4), other_uid, home, TMPDIR=str(tmp), HOME=str(home))
            assert finish(world) == "world=4 sum=10\n"

    def test_mpi4py_gives_one_world(self):
        code = "from mpi4py import MPI; world = MPI.COMM_WORLD; world.bcast(bytes(2**23)); print(world.size, end='')"
        assert finish(start(mpi_command(["/usr/bin/python3", "-c", code], 3))) == "333"

    def test_a_world_runs_inside_a_container(self, mpi_sif, other_uid):
        with folder_of(other_uid) as home:
            image = prepare_as(other_uid, mpi_sif, home)
            argv, env = image.command(mpi_command(["world", "4"], 4), workdir=str(home), env={}, gpus=False)
            assert finish(start(argv, other_uid, home, **env)) == "world=4 sum=10\n"

    def test_open_mpi_runs_inside_a_container(self, openmpi_program, other_uid):
        with folder_of(other_uid) as home:
            # Open MPI is hundreds of files, so this image borrows the machine's own.
            root = make_busybox_root(home / "root")
            image = prepare_as(other_uid, root, home)
            binds = [path for path in ("/usr", "/lib", "/lib64", "/etc/alternatives") if os.path.exists(path)]
            command = mpi_command([str(shutil.copy(openmpi_program, home)), "4"], 4)
            argv, env = image.command(command, workdir=str(home), env={}, gpus=False, binds=binds)
            assert finish(start(argv, other_uid, home, **env)) == "world=4 sum=10\n"

    def test_an_image_without_a_launcher_says_so(self, busybox_folder):
        with folder_of(None) as home:
            image = prepare_as(None, busybox_folder, home)
            argv, env = image.command(mpi_command(["true"], 2), workdir=str(home), env={}, gpus=False)
            done = subprocess.run(argv, env=env, capture_output=True, text=True)
        assert done.returncode == 127
        assert "true needs an MPI launcher" in done.stderr

    def test_worlds_run_together_in_a_slurm_job_without_srun(self, slurm, mpi_program, openmpi_program):
        with folder_of(None) as folder:
            executable(folder / "srun", f"#!/bin/sh\ntouch {folder}/called\nexit 1\n")
            worlds = [without_network(mpi_command([str(each), "4"], 4)) for each in (mpi_program, openmpi_program)]
            job = f"#!/bin/sh\nPATH={folder}:$PATH\n{shlex.join(worlds[0])} &\n{shlex.join(worlds[1])}\nwait\n"
            script = executable(folder / "job", job)
            slurm.run("sbatch", "--wait", "--nodes=2", "--ntasks=2", f"--output={folder}/out", str(script))
            assert (folder / "out").read_text() == "world=4 sum=10\n" * 2
            assert not (folder / "called").exists()

    @pytest.mark.parametrize("guess", LAUNCHERS)
    def test_a_wrong_guess_fails_instead_of_running_worlds_of_one(self, program, guess):
        with folder_of(None) as folder:
            executable(folder / "mpiexec", f'#!/bin/sh\nexec {tool(guess)} "$@"\n')
            world = start(mpi_command(["sh", "-c", f"{program} 2 || exit"], 2), PATH=f"{folder}:{os.defpath}")
            stdout, stderr = world.communicate()
        if ("openmpi" in guess) == ("openmpi" in Path(program).name):
            assert (world.returncode, stdout) == (0, "world=2 sum=3\n")
        else:
            assert world.returncode != 0 and "world=" not in stdout
            assert "set TOWLINE_MPIEXEC" in stderr


@pytest.mark.components
@pytest.mark.parametrize("launcher", LAUNCHERS)
class TestRanks:
    def test_arguments_and_environment_reach_every_rank(self, launcher, tmp_path):
        words = [":", "", "-n", "--mca", "$(echo no) 'a'\nb"]
        env = {"V": words[-1], "program": "mine", "PATH": f"/first:{os.defpath}", "LD_LIBRARY_PATH": "/mine"}
        script = 'printf "[%s]" "$@" "$V" "$program" "$PATH" "$LD_LIBRARY_PATH" >rank-$$'
        argv = mpi_command(["sh", "-c", script, "sh", *words], 3)
        finish(start(argv, cwd=tmp_path, TOWLINE_MPIEXEC=tool(launcher), **env))
        expected = "".join(f"[{word}]" for word in [*words, *env.values()])
        assert [path.read_text() for path in tmp_path.iterdir()] == [expected] * 3

    def test_ranks_are_not_bound_to_cores(self, launcher):
        argv = ["grep", "Cpus_allowed_list", "/proc/self/status"]
        unbound = subprocess.check_output(argv, text=True)
        assert finish(start(mpi_command(argv, 2), TOWLINE_MPIEXEC=launcher)) == unbound * 2

    def test_standard_input_reaches_the_first_rank(self, launcher):
        assert finish(start(mpi_command(["cat"], 1), TOWLINE_MPIEXEC=launcher), "input") == "input"

    def test_one_failing_rank_fails_the_task(self, launcher):
        script = '[ "${PMI_RANK-$OMPI_COMM_WORLD_RANK}" != 2 ] || exit 6'
        world = start(mpi_command(["sh", "-c", script], 3), TOWLINE_MPIEXEC=launcher)
        world.communicate()
        assert world.returncode == 6

    def test_term_to_the_group_ends_the_ranks(self, launcher):
        world = start(mpi_command(["sh", "-c", "echo $$; exec sleep 600"], 2), TOWLINE_MPIEXEC=launcher)
        ranks = [os.pidfd_open(int(world.stdout.readline())) for _ in range(2)]
        os.killpg(world.pid, signal.SIGTERM)
        world.communicate()
        assert world.returncode != 0
        for rank in ranks:
            assert select.select([rank], [], [], 60)[0]
            os.close(rank)
