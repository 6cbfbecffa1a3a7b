"""Limits as a user meets them, and what a task inherits."""

import re
import shlex
import sys

HOG = f"""{sys.executable} -I -S -c 'import time, sys; held = b"x" * (150 << 20); time.sleep(int(sys.argv[1]))'"""


def test_a_task_over_its_memory_is_held_and_the_printed_commands_mend_it(towline):
    script = f"{HOG} $((TOWLINE_ATTEMPT < 3 ? 500 : 0))"
    job = towline.job(script, "request_memory = 50\nretry_request_memory = 100\nerror = err\nlog = job.log")
    said = towline("run", job, status=1).stderr
    assert re.search(r"1 task held \(1.0\): used 1\d\d(\.\d)? MB of memory, over its request_memory of 100 MB", said)
    assert "towline: stopped this task, which used" in (towline.work / "err").read_text()
    assert "Code 34 Subcode 102" in (towline.work / "job.log").read_text()
    edit, release = re.findall(r"`towline ([^`]+)`", said)
    towline(*shlex.split(edit))
    towline(*shlex.split(release))
    assert towline.json("run", job)["bundle"] == 1
    assert towline.json("tasks", 1)[0]["attempts"] == 3


def test_a_run_resumes_with_an_edited_limit_and_names_a_request_far_above_its_use(towline):
    script, settings = "[ $TOWLINE_ATTEMPT = 2 ] || sleep 60", "request_memory = 1500MB\nallowed_execute_duration = "
    assert "allowed_execute_duration of 1s" in towline("run", towline.job(script, settings + "1"), status=1).stderr
    said = towline("run", towline.job(script, settings + "600"), "--resume").stderr
    assert said.endswith("Smaller requests let more run at once:\n  request_memory = 128MB\n")


def test_n4_a_batch_jobs_variables_reach_no_ordinary_task(towline):
    names = ("SLURM_JOB_ID", "SLURMD_NODENAME", "SBATCH_ACCOUNT", "PBS_JOBID", "PMI_RANK", "PMIX_RANK", "NSLOTS")
    towline("run", towline.job("env", "getenv = true\noutput = env"), KEPT="1", **dict.fromkeys(names, "1"))
    seen = {line.partition("=")[0] for line in (towline.work / "env").read_text().splitlines()}
    assert seen & {"KEPT", *names} == {"KEPT"}
