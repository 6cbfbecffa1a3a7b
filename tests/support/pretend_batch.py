"""A pretend PBS, Torque or LSF that really runs its jobs. Usage: pretend_batch.py FOLDER KIND COMMAND ARGUMENT...

As PBS it follows the recordings in `openpbs/`; as Torque, that system's source; as LSF, its manual.
"""

import contextlib
import getopt
import json
import os
import pwd
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

FOLDER, KIND = Path(sys.argv[1]), sys.argv[2]
JOBS = FOLDER / "jobs"
HOSTS = ("localhost", "127.0.0.2")
TORQUE_ANSWERS = {
    "-B": "Server: head\n    server_state = Active\n    default_queue = workq\n",
    "-Q": "Queue: workq\n    queue_type = Execution\n\nQueue: short\n    resources_max.walltime = 00:30:00\n",
    "-a": "".join(f"{host}\n     state = free\n     np = 8\n     gpus = 2\n\n" for host in HOSTS),
}


def end(status=0, out="", err=""):
    sys.stdout.write(out)
    sys.stderr.write(err)
    sys.exit(status)


def recorded(name):
    [path] = Path(__file__).with_name("openpbs").glob(f"???-{name}.json")
    return json.loads(path.read_text())


def replay(name):
    recording = recorded(name)
    end(recording["exit"], recording["stdout"], recording["stderr"])


def jobs():
    found = {}
    for path in JOBS.glob("*.json"):
        with contextlib.suppress(FileNotFoundError):
            found[path.stem] = json.loads(path.read_text())
    return found


def new_id(suffix):
    for number in range(100, 10_000):
        with contextlib.suppress(FileExistsError):
            (JOBS / str(number)).mkdir()
            return f"{number}{suffix}"
    raise AssertionError("too many jobs")


def queue(job_id, name, env, *, held, output, memory=None):
    script = JOBS / job_id.partition(".")[0] / "script"
    script.write_bytes(sys.stdin.buffer.read())
    script.chmod(0o700)
    record, draft = JOBS / f"{job_id}.json", script.with_name("draft")
    job = {"name": name, "held": held, "memory": memory, "argv": sys.argv[4:]}
    if held:
        draft.write_text(json.dumps(job))
        draft.rename(record)
        return
    # The keeper waits for the end of its input, so the job is on record before it starts.
    keeper = [sys.executable, "-IS", __file__, FOLDER, KIND, "keep", job_id, script, output]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "start_new_session": True}
    process = subprocess.Popen(keeper, stdin=subprocess.PIPE, env=env, cwd=FOLDER / "home", **quiet)
    draft.write_text(json.dumps(job | {"session": process.pid}))
    draft.rename(record)
    process.stdin.close()


def keep(job_id, script, output):
    """Run the script in this session, and list the job until the session is empty."""
    sys.stdin.read()
    shell = ["/bin/bash", "-c", '"$0"; exit', script]
    with open(output, "w") as log:
        subprocess.run(shell, stdin=subprocess.DEVNULL, stdout=log, stderr=log, umask=0o077, process_group=0)
    while members(os.getpid()):
        time.sleep(0.05)
    shutil.rmtree(Path(script).with_name("tmp"), ignore_errors=True)
    (JOBS / f"{job_id}.json").unlink()


def members(session):
    found = []
    for path in (Path("/proc", pid, "stat") for pid in os.listdir("/proc") if pid.isdigit()):
        with contextlib.suppress(OSError):
            state, _, _, member_of = path.read_text().rpartition(")")[2].split()[:4]
            if int(member_of) == session != int(path.parent.name) and state != "Z":
                found.append(int(path.parent.name))
    return found


def send(job_id, *signals):
    """Signals reach the script's children too. False if there is no such job."""
    job = jobs().get(job_id)
    if job and job["held"]:
        (JOBS / f"{job_id}.json").unlink()
    elif job:
        for number, pid in [(number, pid) for number in signals for pid in members(job["session"])]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
    return bool(job)


def qsub(*arguments):
    pairs, operands = getopt.getopt(arguments, "A:e:fhj:k:l:m:N:o:q:r:W:")
    options, resources = dict(pairs), ",".join(value for option, value in pairs if option == "-l")
    if options.get("-q", "workq") not in ("workq", "short"):
        replay("qsub-refused-unknown-queue")
    request = r"select=(\d):ncpus=(\d+)" if KIND == "pbs" else r"nodes=(\d):ppn=(\d+)"
    extras = r"(?:[:,](?:mem=(\d+mb)|n?gpus=\d+|place=scatter))*"
    asked = re.match(rf"{request}{extras},walltime=\d+:\d\d:\d\d(,|$)", resources)
    if operands or not asked:
        replay("qsub-refused-bad-resource-value")
    job_id, name = new_id(".head"), options["-N"]
    scratch = JOBS / job_id.partition(".")[0] / "tmp"
    scratch.mkdir()
    env = {"HOME": str(FOLDER / "home"), "PATH": f"{FOLDER}/bin:{Path(sys.executable).parent}:{os.defpath}"}
    env |= {"PBS_JOBID": job_id, "PBS_JOBNAME": name, "TMPDIR": str(scratch)}
    env |= {"PBS_O_PATH": env["PATH"], "PBS_JOBCOOKIE": os.urandom(16).hex(), "NCPUS": asked[2]}
    # PBS lists a host once for each chunk, and packs chunks unless told not to. Torque lists it once for each core.
    hosts = HOSTS[: int(asked[1])] if KIND == "torque" or "scatter" in resources else HOSTS[:1] * int(asked[1])
    env["PBS_NODEFILE"] = str(scratch.with_name("nodes"))
    scratch.with_name("nodes").write_text(
        "".join(f"{host}\n" * (1 if KIND == "pbs" else int(asked[2])) for host in hosts)
    )
    pbsdsh = shlex.join([sys.executable, "-IS", __file__, str(FOLDER), KIND, "pbsdsh"])
    scratch.with_name("pbsdsh").write_text(f'#!/bin/sh\nexec {pbsdsh} "$@"\n')
    scratch.with_name("pbsdsh").chmod(0o700)
    env["PATH"] += f":{scratch.parent}"
    memory = asked[3] or ("512mb" if options.get("-q") == "short" else None)
    queue(job_id, name, env, held="-h" in options, output=options.get("-o", f"{name}.o"), memory=memory)
    end(out=f"{job_id}\n")


def qselect(option, user):
    assert (option, user) == ("-u", pwd.getpwuid(os.getuid()).pw_name)
    end(out="".join(f"{job_id}\n" for job_id in jobs()))


def qstat(option, *rest):
    if option != "-f":
        return replay(f"qstat{option}-json") if KIND == "pbs" else end(out=TORQUE_ANSWERS[option])
    known = jobs()
    for job_id in filter(known.get, rest):
        job = known[job_id]
        print(f"Job Id: {job_id}\n    Job_Name = {job['name']}\n    job_state = {'H' if job['held'] else 'R'}")
        print(f"    Resource_List.mem = {job['memory']}\n" if job["memory"] else "")
    words = "Unknown Job Id" if KIND == "pbs" else "Unknown Job Id Error"
    complaints = "".join(f"qstat: {words} {job_id}\n" for job_id in rest if job_id not in known)
    return end(153 if complaints else 0, err=complaints)


def qdel(*job_ids):
    words = "Unknown Job Id" if KIND == "pbs" else "nonexistent job id:"
    complaints = "".join(f"qdel: {words} {job_id}\n" for job_id in job_ids if not send(job_id, signal.SIGTERM))
    end(153 if complaints else 0, err=complaints)


def pbsnodes(option, *_):
    if KIND == "torque":
        end(out=TORQUE_ANSWERS[option])
    [node] = json.loads(recorded("pbsnodes-json-idle")["stdout"])["nodes"].values()
    end(out=json.dumps({"nodes": {host: node | {"Mom": host} for host in HOSTS}}))


def pbsdsh(*arguments):
    """The command gets no input and only the job's variables, and its output and status are lost."""
    [(_, index)], command = getopt.getopt(arguments, "n:")
    host = Path(os.environ["PBS_NODEFILE"]).read_text().split()[int(index)]
    kept = ("HOME", "TMPDIR", "PBS_JOBID", "PBS_JOBCOOKIE", "PBS_O_PATH")
    env = {"PATH": os.defpath, "PRETEND_HOST": host, **{name: os.environ[name] for name in kept}}
    task = subprocess.Popen(command, env=env, **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL))
    signal.signal(signal.SIGTERM, lambda *_: (task.terminate(), os._exit(1)))
    task.wait()


def bsub(*arguments):
    words = [word for word in arguments if word not in ("-rn", "-H")]
    options = dict(zip(words[::2], words[1::2], strict=True))
    if options.get("-q", "workq") not in ("workq", "short"):
        end(255, err=f"{options['-q']}: No such queue. Job not submitted.\n")
    job_id, name = new_id(""), options["-J"]
    env = {**os.environ, "LSB_JOBID": job_id, "LSB_JOBNAME": name}
    queue(job_id, name, env, held="-H" in arguments, output=options.get("-o", "mail"))
    end(out=f"Job <{job_id}> is submitted to default queue <workq>.\n")


def bjobs(*_):
    rows = [f"{job_id}|{'PSUSP' if job['held'] else 'RUN'}|{job['name']}|-\n" for job_id, job in jobs().items()]
    if not rows:
        end(255, err="No unfinished job found\n")
    end(out="JOBID|STAT|JOB_NAME|PEND_REASON\n" + "".join(rows))


def bkill(*arguments):
    if arguments[0] == "-s":
        end(0 if send(arguments[2], signal.Signals[f"SIG{arguments[1]}"]) else 255)
    ended = [job_id for job_id in arguments if not send(job_id, signal.SIGINT, signal.SIGTERM)]
    done = "".join(f"Job <{job_id}> is being terminated\n" for job_id in arguments if job_id not in ended)
    end(255 if ended else 0, done, "".join(f"Job <{job_id}>: Job has already finished\n" for job_id in ended))


def bqueues(name):
    end(out="QUEUE_NAME\n") if name in ("workq", "short") else end(255, err=f"{name}: No such queue\n")


def bhosts(_):
    end(out="HOST_NAME  STATUS  JL/U  MAX\nlocalhost  ok      -     8\n")


if __name__ == "__main__":
    globals()[sys.argv[3]](*sys.argv[4:])
