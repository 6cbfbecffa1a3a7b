"""Real Snakemake, with `--executor towline`."""

import json
import signal
import sys
from pathlib import Path

import pytest

from support.commands import eventually, is_alive, lines_of
from support.containers import tool
from support.sweep import write_site

pytestmark = pytest.mark.components

SEVERAL_RULES = """
envvars: "API_KEY"

rule gather:
    input: "out/cores", "out/in container", "out/conda", "out/module"
    output: "all"
    group: "last"
    shell: "cat {input:q} >{output}; echo $TOWLINE_SITE >>{output}"

rule sized:
    output: "out/cores"
    threads: 2
    resources: mem_mb=600, disk="100MB", runtime="5m", towline_sites="sandbox"
    shell: "echo $API_KEY; echo $TOWLINE_SITE $API_KEY >{output}"

rule contained:
    input: "out/cores"
    output: "out/in container"
    container: config["image"]
    resources: gpu=1, shell_exec="sh"
    shell: "echo $(cat /etc/image-name) gpu-$CUDA_VISIBLE_DEVICES >{output:q}"

rule in_conda:
    output: "out/conda"
    conda: config["environment"]
    shell: "greet >{output}"

rule with_module:
    output: "out/module"
    group: "last"
    envmodules: "greeter/1.0"
    shell: "greet >{output}"
"""

TROUBLED_RULES = """
rule broken:
    output: "broken"
    shell: "echo no such $((6 * 7)) >&2; exit 3"

rule hungry:
    output: "hungry"
    retries: 1
    resources: mem_mb=lambda wildcards, attempt: 256 if attempt == 1 else 900
    run:
        import time
        held = b"x" * 300_000_000
        time.sleep(1000 if resources.mem_mb == 256 else 0)
        open(output[0], "w").close()

rule misspelt:
    output: "misspelt"
    resources: towline_requirements="Memory >"
    shell: "true"

rule uncounted:
    output: "uncounted"
    resources: gpu="many"
    shell: "true"

rule huge:
    output: "huge"
    resources: mem_mb=4_000_000
    shell: "true"

rule wide:
    output: "wide"
    threads: 64
    shell: "true"

rule bulky:
    output: "bulky"
    resources: disk="900TB"
    shell: "true"

rule endless:
    output: "endless"
    shell: "echo $$ >pid; exec sleep 1000"
"""


@pytest.fixture
def snakemake(towline, tmp_path):
    """Starts it in the background, after some shell lines."""
    towline.env |= {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache")}

    def start(*words, first=":"):
        command = [sys.executable, "-m", "snakemake", "--executor", "towline", "--jobs", "9", "--scheduler", "greedy"]
        usual, towline.program = towline.program, ["bash", "-c", f'{first}; exec "$@"', "bash", *command]
        process = towline.start(*words)
        towline.program = usual
        return process

    return start


def test_several_rules_run_through_pilots_in_slurm(towline, snakemake, slurm, busybox_sif):
    towline.env |= slurm.env | {"API_KEY": "open-sesame"}
    environment = towline.work / "environment"
    towline.write("environment/conda-meta/history", "")  # all that conda asks of an environment
    towline.write("environment/bin/greet", '#!/bin/sh\necho conda "${CONDA_PREFIX##*/}"')
    greeter = towline.write("greeter/greet", "#!/bin/sh\necho module $LOADEDMODULES").parent
    towline.write("modules/greeter/1.0", f"#%Module\nprepend-path PATH {greeter}\n")
    towline.write("Snakefile", SEVERAL_RULES)
    site = towline.work / write_site(towline, f"shared_paths = [{json.dumps(str(towline.work))}]")
    towline("site", "add", towline.write(site.name, site.read_text() + 'memory = "6GB"\ngpus = 1'))
    try:
        profile = Path(tool("modulecmd")).resolve().parents[1] / "init" / "bash"
        modules = f". {profile}; module use {towline.work}/modules"
        software = ("--sdm", "apptainer", "conda", "env-modules", "--apptainer-args=--userns", "--default-resources")
        run = snakemake(*software, "--config", f"image={busybox_sif}", f"environment={environment}", first=modules)
        assert run.wait() == 0, run.log.read_text()
    finally:
        towline("site", "remove", "sandbox")
        eventually(lambda: slurm.jobs() == [])

    gathered = ["sandbox open-sesame", "busybox gpu-0", "conda environment", "module greeter/1.0", "sandbox"]
    assert lines_of(towline.work / "all") == gathered
    status = towline.json("status", 1)
    assert (status["states"], status["open"], status["unfetched"]) == ({"done": 4}, False, False)
    (log,) = towline.work.glob(".snakemake/towline/*/sized.*.log")
    assert "***" in lines_of(log)
    assert "open-sesame" not in log.read_text()


@pytest.mark.thorough
def test_failures_and_waits_are_explained_and_ctrl_c_cancels(towline, snakemake):
    towline.write("Snakefile", TROUBLED_RULES)
    towline.start_pilot("--cpus", 3, "--memory", "4GB")
    run = snakemake("--keep-going", "broken", "hungry", "misspelt", "uncounted", "huge", "wide", "bulky", "endless")
    expected = ("| no such 42", "over its mem_mb of 256 MB", "(Rule: hungry)", "1 job (huge, job", "Lower mem_mb")
    expected += ("asks 64 CPUs", "Lower threads", "Lower disk_mb")
    eventually(lambda: run.poll() is not None or all(words in run.log.read_text() for words in expected))
    (pid,) = eventually(lambda: lines_of(towline.work / "pid") or run.poll())
    run.send_signal(signal.SIGINT)
    assert run.wait() == 1
    said = run.log.read_text()
    assert all(words in said for words in expected), said
    assert said.count("cannot run") == 3
    assert "could not take the job: the resource gpu is 'many'" in said
    assert "could not take the job: towline_requirements is 'Memory >'" in said
    eventually(lambda: not is_alive(pid))
    status = towline.json("status", 1)
    assert (status["states"], status["open"]) == ({"done": 1, "failed": 1, "cancelled": 5}, False)
