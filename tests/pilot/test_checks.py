import os
import shutil

import pytest

from support.batch import write_command


@pytest.fixture
def checks(zipapp, recorder):
    def of_a_pilot(*args, **options):
        usual = (f"--url={recorder.url}", "--token-file=-", "--cpus=1", "--idle-timeout=0", "--self-test")
        zipapp(*usual, *args, **options)
        return recorder.syncs[0]["inventory"]["description"]["checks"]

    return of_a_pilot


def verdicts(checks):
    assert all(check["detail"] and bool(check["fix"]) == (check["verdict"] != "ok") for check in checks.values())
    return [checks[name]["verdict"] for name in ("python", "scratch", "container", "mpi")]


def test_a_bare_node(checks, tmp_path):
    found = checks(PATH=str(tmp_path), TMPDIR=str(tmp_path))
    assert verdicts(found) == ["ok", "ok", "absent", "absent"]
    assert found["scratch"]["detail"].endswith(f" free in {tmp_path}")


def test_a_spool_that_cannot_be_written(checks, tmp_path):
    found = checks("--spool=/proc/none", "--broker-id=b1", PATH=str(tmp_path))
    assert (found["spool"]["verdict"], "Set `spool`" in found["spool"]["fix"]) == ("failed", True)


def test_programs_that_are_installed_but_broken_are_quoted(checks, tmp_path):
    for name in ("apptainer", "mpiexec"):
        write_command(tmp_path / "bin", name, f"echo {name} is broken >&2; exit 3")
    found = checks(PATH=f"{tmp_path}/bin:{os.defpath}", TOWLINE_RUNTIME="apptainer,rocket", TOWLINE_MPIEXEC="mpiexec")
    assert verdicts(found) == ["ok", "ok", "failed", "failed"]
    assert "apptainer is broken" in found["container"]["detail"]
    assert "rocket cannot be used (TOWLINE_RUNTIME takes only apptainer, " in found["container"]["detail"]
    assert "mpiexec is broken" in found["mpi"]["detail"]


@pytest.mark.components
def test_real_apptainer_and_mpi_under_python_3_9(checks):
    found = checks(python=shutil.which("python3.9"))
    assert verdicts(found) == ["ok"] * 4, found
    assert found["python"]["detail"].startswith("Python 3.9.")
    assert found["container"]["detail"].startswith("apptainer version ")
    assert "; charliecloud version " in found["container"]["detail"]
    assert "docker cannot be used (DOCKER_HOST names" in found["container"]["detail"]
