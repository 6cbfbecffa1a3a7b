"""The Python API, on a real local pool: what tasks see, and which files go in and come out."""

import io
import os
import subprocess
import sys

import pytest

import towline
from support.commands import eventually, is_alive, lines_of


def sh(script):
    return ["sh", "-c", script]


def printed(bundle, task=0, stream="stdout"):
    buffer = io.BytesIO()
    bundle.copy_stream(task, stream, buffer)
    return buffer.getvalue().decode()


def ended(bundle):
    bundle.wait()
    return next(bundle.tasks())


def tree(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def submit_text(pool, folder, script, settings):
    (folder / "job.sh").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "job.sub").write_text(f"executable = job.sh\n{settings}\n")
    return pool.submit_file("job.sub")


def test_the_public_names():
    public = {name for name in dir(towline) if not name.startswith("_")} - {"cli"}
    assert public == set(towline.__all__)
    assert public == {
        *("Bundle", "Client", "Result", "Results", "Status", "Upstream", "classad", "local", "TowlineWarning"),
        *("TowlineError", "AccessError", "InputError", "NotFoundError", "UnreachableError", "WorkerError"),
    }


@pytest.mark.parametrize(
    "code", ["from towline import *", "from towline.cli import app; app(['--help'], standalone_mode=False)"]
)
def test_no_server_library_is_loaded(code):
    check = (
        "import sys; print({'alembic', 'fastapi', 'sqlalchemy', 'sqlmodel', 'starlette', 'uvicorn'} & set(sys.modules))"
    )
    output = subprocess.run(
        [sys.executable, "-c", f"{code}\n{check}"], capture_output=True, text=True, check=True
    ).stdout
    assert output.splitlines()[-1] == "set()"


def test_a_relative_executable_is_uploaded_and_items_fill_its_words(here, tmp_path):
    (tmp_path / "sim").write_text('#!/bin/sh\necho "$1" > "result-$TOWLINE_TASK"\n')
    seeds = ["1", "two words", "$(seed) $$(Cpus) `x` '\"", "", "é\n"]
    assert here.submit(["./sim", "$(seed)"], items=[{"seed": seed} for seed in seeds], memory="100MB").wait().ok
    assert [(tmp_path / f"result-{index}").read_text() for index in range(5)] == [seed + "\n" for seed in seeds]


def test_thousands_of_tasks_each_run_once(here):
    bundle = here.submit(["/bin/true"], count=6000)
    assert bundle.wait().states == {"done": 6000}
    assert [(task["index"], task["attempts"]) for task in bundle.tasks()] == [(index, 1) for index in range(6000)]


def test_what_a_task_sees(here):
    script = (
        'echo "$TOWLINE_BUNDLE $TOWLINE_TASK $TOWLINE_ATTEMPT $TOWLINE_SITE $V $(Cluster).$(Process) $(ls -A)"; cat'
    )
    bundle = here.submit(sh(script), count=2, env={"V": "a$(id)"})
    assert bundle.wait().ok
    assert printed(bundle, 1) == f"{bundle.number} 1 1 local a$(id) {bundle.number}.1 \n"


def test_tasks_that_follow_each_other_in_a_slot_get_their_own_words_and_variables(here):
    items = [{"word": f"w{index}", "colour": f"c{index // 6}"} for index in range(12)]
    bundle = here.submit(
        sh("echo $(word) $COLOUR $TOWLINE_TASK $TOWLINE_ATTEMPT; test $TOWLINE_ATTEMPT = 2 -o $TOWLINE_TASK != 3"),
        items=items,
        env={"COLOUR": "$(colour)"},
        cpus=2,
        max_retries=1,
    )
    expected = {f"w{index} c{index // 6} {index} {1 + (index == 3)}\n" for index in range(12)}
    assert {result.stdout for result in bundle.results()} == expected


def test_tiny_tasks_are_neither_kept_behind_a_long_one_nor_stopped_with_it(here, tmp_path):
    bundle = here.submit(sh(f"echo $TOWLINE_TASK >> {tmp_path}/ran; test $TOWLINE_TASK != 60 || sleep 600"), count=200)
    eventually(lambda: bundle.status().states == {"done": 199, "running": 1})
    bundle.cancel(60)
    assert bundle.wait().states == {"done": 199, "cancelled": 1}
    assert sorted(map(int, lines_of(tmp_path / "ran"))) == list(range(200))


def test_tiny_tasks_outlive_the_slot_that_they_were_lined_up_in(here, tmp_path):
    kill_once = "test $TOWLINE_TASK.$TOWLINE_ATTEMPT != 60.1 || kill -9 $PPID"
    bundle = here.submit(sh(f"echo $TOWLINE_TASK >> {tmp_path}/ran; {kill_once}"), count=200)
    assert bundle.wait().ok
    assert sorted(map(int, lines_of(tmp_path / "ran"))) == sorted([*range(200), 60])


def test_a_task_finds_nothing_of_the_one_before(here):
    script = (
        'test -z "$(ls -A . "$TMPDIR" | grep -v :)" && mkdir .d && touch .d/x "$TMPDIR/y" && chmod 0 .d && chmod 500 .'
    )
    assert here.submit(sh(script), count=6).wait().ok


def test_streams_exit_code_and_use_are_captured(here):
    burn = "import time; x = bytearray(200 << 20)\nwhile time.process_time() < 0.3: pass\nprint('out'); exit('err')"
    bundle = here.submit([sys.executable, "-c", burn])
    task = ended(bundle)
    assert (task["state"], task["exit_code"], printed(bundle), printed(bundle, 0, "stderr")) == (
        "failed",
        1,
        "out\n",
        "err\n",
    )
    assert task["cpu_time"] >= 0.3
    assert 200 << 20 <= task["peak_memory"] < 300 << 20


def test_reopening_a_stream_loses_nothing_and_one_file_keeps_the_order(here, tmp_path):
    assert here.submit(sh("echo 1; echo 2 >/dev/stderr; echo 3 >/dev/stdout"), stdout="all", stderr="all").wait().ok
    assert tree(tmp_path) == {"all": "1\n2\n3\n"}


def test_large_inputs_outputs_and_streams_arrive_whole(here, tmp_path):
    data = os.urandom(5_000_000)
    (tmp_path / "in").write_bytes(data)
    assert (
        here.submit(
            sh("cat in; cp in copy$(Process); echo spoil >in"),
            count=3,
            inputs=["in"],
            outputs=["copy$(Process)"],
            stdout="out$(Process)",
        )
        .wait()
        .ok
    )
    assert {path.name for path in tmp_path.iterdir() if path.read_bytes() == data} == {
        "in",
        *(f"{kind}{n}" for kind in ("copy", "out") for n in range(3)),
    }


@pytest.mark.parametrize(
    "command, reason",
    [
        (["no-such-program"], "could not start: no-such-program is not on this node's PATH"),
        (["/no/such"], "could not start: /no/such: No such file or directory"),
        (["./odd"], "lacks the interpreter '/no/python'"),
        (sh("kill -SEGV $$"), "killed by signal 11 (SIGSEGV)"),
        (sh("kill -TERM $$"), "killed by signal 15 (SIGTERM)"),
        (sh("kill -KILL $PPID; sleep 100"), "the process that watched it was killed"),
    ],
)
def test_a_failure_says_what_happened(here, tmp_path, command, reason):
    (tmp_path / "odd").write_text("#!/no/python\n")
    task = ended(here.submit(command))
    assert task["state"] == "failed"
    assert reason in task["reason"]


def test_a_script_without_a_first_line_runs_under_sh(here, tmp_path):
    (tmp_path / "plain").write_text("exit 5\n")
    assert ended(here.submit(["./plain"]))["exit_code"] == 5


def test_a_missing_output_fails_the_task_and_the_others_come_back(here, tmp_path):
    assert ended(here.submit(sh("echo a >a"), outputs=["a", "b"]))["reason"] == "did not create the declared output b"
    assert tree(tmp_path) == {"a": "a\n"}


def test_retries_count_attempts(here):
    task = ended(here.submit(sh("test $TOWLINE_ATTEMPT = 3"), max_retries=5))
    assert (task["state"], task["attempts"]) == ("done", 3)


def test_no_descendant_outlives_its_task(here, tmp_path):
    assert here.submit(sh(f"env -i setsid sleep 500 & echo $! >{tmp_path}/pid")).wait().ok
    assert not is_alive(int((tmp_path / "pid").read_text()))


def test_cancel_ends_every_descendant_even_of_a_task_that_ignores_term(here, tmp_path):
    bundle = here.submit(
        sh(f"trap '' TERM; env -i setsid sleep 500 & echo $! $$ >>{tmp_path}/pids; sleep 500"), count=3
    )
    eventually(lambda: len(lines_of(tmp_path / "pids")) == 2)
    with pytest.raises(TimeoutError):
        bundle.wait(timeout=0.1)
    assert (bundle.cancel(), bundle.wait().states) == (3, {"cancelled": 3})
    eventually(lambda: not any(map(is_alive, (tmp_path / "pids").read_text().split())))


def test_folders_go_in_and_out_as_under_htcondor(here, tmp_path):
    for name in ("whole/a", "contents/b", "deep/er/c"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text("x")
    script = "find . -type f ! -name job.sh | sort; mkdir -p f/g loose p"
    script += "; echo 1 >f/g/h; echo 2 >loose/i; echo 3 >p/j; echo 4 >k"
    settings = """transfer_input_files = ../whole, ../contents/, ../deep/er/c
        transfer_output_files = f, loose/, p/j, k
        transfer_output_remaps = "k = new/place/k2"
        initialdir = results
        output = logs/out
        queue"""
    (tmp_path / "results").mkdir()
    assert submit_text(here, tmp_path, script, settings).wait().ok
    expected = {"f/g/h": "1\n", "i": "2\n", "j": "3\n", "new/place/k2": "4\n", "logs/out": "./b\n./c\n./whole/a\n"}
    assert tree(tmp_path / "results") == expected


def test_each_task_may_have_its_own_folder_input_and_standard_input(here, tmp_path):
    for index in range(3):
        (tmp_path / f"run{index}").mkdir()
        (tmp_path / f"run{index}" / "in").write_text(f"in{index} ")
        (tmp_path / f"run{index}" / "data").write_text(f"data{index}")
    settings = "initialdir = run$(Process)\ninput = in\ntransfer_input_files = data\nqueue 3"
    assert submit_text(here, tmp_path, "cat - data >result", settings).wait().ok
    assert [(tmp_path / f"run{index}" / "result").read_text() for index in range(3)] == [
        f"in{n} data{n}" for n in range(3)
    ]


def test_without_transfer_a_task_runs_in_the_submitters_folder(here, tmp_path):
    (tmp_path / "job.sh").touch(0o755)
    bundle = submit_text(
        here, tmp_path, "pwd; mkdir made", "should_transfer_files = NO\noutput = out.$$([$(Process) + 1])\nqueue"
    )
    assert bundle.wait().ok
    assert ((tmp_path / "out.1").read_text(), (tmp_path / "made").is_dir()) == (f"{tmp_path}\n", True)


def test_different_files_under_one_name_are_all_kept(here, tmp_path):
    (tmp_path / "result.tar.gz").write_text("from an earlier day")
    bundle = here.submit(sh("echo $(Process) >result.tar.gz; echo same >common"), count=4, stderr="err")
    with pytest.warns(towline.TowlineWarning, match="different files came back under one name"):
        bundle.wait()
    files = tree(tmp_path)
    assert sorted(text for name, text in files.items() if name.endswith(".tar.gz")) == ["0\n", "1\n", "2\n", "3\n"]
    assert len(files) == 6
    for name in files:
        (tmp_path / name).unlink()
    bundle.fetch()
    assert tree(tmp_path) == files


def test_what_is_left_behind_is_named_and_no_script_is_replaced(here, tmp_path):
    bundle = submit_text(here, tmp_path, "mkdir plots empty; touch plots/a .bashrc; echo bad >job.sub", "queue 2")
    with pytest.warns(towline.TowlineWarning) as caught:
        assert bundle.wait().ok
    assert any("left behind by 2 tasks and not brought home: plots/, .bashrc." in str(each.message) for each in caught)
    assert sorted(tree(tmp_path)) == [f"job.{bundle.number}.0.sub", f"job.{bundle.number}.1.sub", "job.sh", "job.sub"]
    assert "executable" in (tmp_path / "job.sub").read_text()


def test_a_changed_input_comes_back_and_an_unchanged_one_does_not(here, tmp_path):
    (tmp_path / "in").mkdir()
    for name in "ab":
        (tmp_path / "in" / name).write_text("1")
    assert here.submit(sh("printf 2 >a"), inputs=["in/a", "in/b"]).wait().ok
    assert tree(tmp_path) == {"in/a": "1", "in/b": "1", "a": "2"}


def test_an_output_that_cannot_be_written_stays_in_the_broker(here, tmp_path):
    (tmp_path / "out1").mkdir()
    bundle = here.submit(["echo", "hello"], count=3, stdout="out$(Process)")
    with pytest.raises(towline.TowlineError, match=r"out1: Is a directory\n.*towline fetch"):
        bundle.wait()
    (tmp_path / "out1").rmdir()
    assert not bundle.fetch().unfetched
    assert tree(tmp_path) == {f"out{index}": "hello\n" for index in range(3)}


@pytest.mark.parametrize(
    "command, options, message",
    [
        ("echo hello", {}, "must be a list of words"),
        (["./absent"], {}, "the executable .*absent does not exist"),
        (["true"], {"inputs": ["absent"]}, "the input .*absent does not exist"),
        (["true"], {"inputs": ["file://data/x"]}, "names no absolute path"),
        (["true"], {"inputs": ["http://127.0.0.1:1/folder/"]}, "names no file"),
        (["true"], {"output_destination": "results"}, "results is not a URL"),
        (["true"], {"gpus": 1.5}, "a share of one"),
        (["true"], {"outputs": ["../up"]}, "lies outside"),
        (["true"], {"memory": "lots"}, "'lots' is not a size"),
        (["true"], {"cpus": -1}, "cpus cannot be -1"),
        (["true"], {"cpus": 3}, "asks 3 CPUs; the largest pilot has 2 CPUs"),
        (["true"], {"requirements": "Memory >"}, "Memory >|expected|end"),
        (["true"], {"duplicate_stragglers": True, "stdout": "file:///tmp/out"}, "both copies would write there"),
        (["true"], {"duplicate_stragglers": True, "checkpoint_interval": "auto"}, "cannot be used with checkpoints"),
        (["true"], {"items": []}, "not 0"),
        (["true"], {"items": [{"a": 1}, {"b": 2}]}, "item 1 has the keys"),
        (["true"], {"items": [1], "count": 1}, "not both"),
        (["a\0b"], {}, "NUL"),
    ],
)
def test_bad_input_is_refused_and_takes_no_number(here, command, options, message):
    before = here.submit(["true"])
    with pytest.raises(towline.InputError, match=message):
        here.submit(command, **options)
    assert here.submit(["true"]).number == before.number + 1


def test_closing_a_pool_ends_its_tasks_and_removes_its_files(tmp_path, monkeypatch):
    (tmp_path / "temp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temp"))
    monkeypatch.setattr("tempfile.tempdir", None)
    with pytest.warns(towline.TowlineWarning), towline.local(cpus=1) as pool:
        pool.submit(sh(f"echo $$ >{tmp_path}/pid; sleep 500"))
        (pid,) = eventually(lambda: lines_of(tmp_path / "pid"))
    assert (is_alive(pid), list((tmp_path / "temp").iterdir())) == (False, [])


def test_getenv_carries_the_submitters_path_and_threads_follow_the_request(here, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"/my/tools:{os.environ['PATH']}")
    monkeypatch.setenv("OMP_NUM_THREADS", "64")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    bundle = submit_text(
        here, tmp_path, 'echo "${PATH%%:*} $OMP_NUM_THREADS $SLURM_JOB_ID"', "getenv = true\nrequest_cpus = 2\nqueue"
    )
    assert (bundle.wait().ok, printed(bundle)) == (True, "/my/tools 2 \n")


def test_a_read_only_file_is_not_replaced_by_an_undeclared_output(here, tmp_path):
    (tmp_path / "raw").write_text("raw")
    (tmp_path / "raw").chmod(0o444)
    bundle = here.submit(sh("printf cooked >raw"), inputs=["raw"])
    with pytest.warns(towline.TowlineWarning, match="read-only"):
        bundle.wait()
    assert tree(tmp_path) == {"raw": "raw", f"raw.{bundle.number}.0": "cooked"}


def test_too_many_different_needs_are_refused_with_their_line(here, tmp_path):
    with pytest.raises(towline.InputError, match=r"job.sub:2:12: priority has more than 20,000 different values"):
        submit_text(here, tmp_path, "true", "priority = $(Process)\nqueue 20001")


@pytest.mark.components
def test_htcondor_can_read_the_event_log(here, tmp_path):
    script = "case $TOWLINE_TASK$TOWLINE_ATTEMPT in 01) exit 1;; 1*) kill -SEGV $$;; 2*) exit 7;; esac"
    rules = "max_retries = 1\non_exit_hold = ExitCode =?= 7\non_exit_hold_subcode = 42\nmax_materialize = 1"
    bundle = submit_text(here, tmp_path, script, f"log = job.log\n{rules}\nqueue 3")
    bundle.wait()
    bundle.release()
    bundle.cancel()
    bundle.wait()
    keys = ("ReturnValue", "TerminatedBySignal", "HoldReasonCode", "HoldReasonSubCode")
    read = "import htcondor2\nfor e in htcondor2.JobEventLog('job.log').events(0):"
    read += f" print(e.proc, int(e.type), *(e[k] for k in {keys} if k in e and e.type != 4))"
    done = subprocess.run(
        [sys.executable, "-c", read], env={"CONDOR_CONFIG": "/dev/null"}, capture_output=True, text=True
    )
    events = done.stdout.splitlines()
    assert events[3:14] == ["0 1", "0 4", "0 1", "0 5 0", "1 1", "1 4", "1 1", "1 5 11", "2 1", "2 12 3 42", "2 13"], (
        done.stderr
    )
    assert done.returncode == 0, done.stderr


def test_leaving_a_pool_brings_finished_outputs_home(tmp_path):
    with pytest.warns(towline.TowlineWarning, match="before bundle 2 had ended"), towline.local(cpus=1) as pool:
        first = pool.submit(sh("echo kept >result"), folder=tmp_path)
        eventually(lambda: first.status().ok)
        pool.submit(["sleep", "500"])
    assert tree(tmp_path) == {"result": "kept\n"}
    with pytest.raises(towline.TowlineError, match="closed"):
        first.status()


def test_a_device_is_written_to_and_never_replaced(here, tmp_path):
    readers = []
    for name in ("remapped", "stream", "unasked"):
        os.mkfifo(tmp_path / name)
        readers.append(os.open(tmp_path / name, os.O_RDONLY | os.O_NONBLOCK))
    settings = 'transfer_output_remaps = "junk = remapped"\noutput = stream\nqueue'
    bundle = submit_text(here, tmp_path, "echo 1 >junk; echo 2; echo 3 >unasked", settings)
    with pytest.warns(towline.TowlineWarning, match="unasked as"):
        assert bundle.wait().ok
    assert [os.read(reader, 10) for reader in readers] == [b"1\n", b"2\n", b""]
    assert all((tmp_path / name).is_fifo() for name in ("remapped", "stream", "unasked"))
    for reader in readers:
        os.close(reader)


def test_one_tasks_files_with_one_base_name_are_all_kept_and_fetched_again_as_they_were(here, tmp_path):
    script = "for d in a b c; do mkdir $d; echo ${d}$(Process) >$d/res; done"
    bundle = here.submit(sh(script), count=2, outputs=["a/res", "b/res", "c/res"])
    with pytest.warns(towline.TowlineWarning):
        bundle.wait()
    files = tree(tmp_path)
    assert sorted(files.values()) == [f"{folder}{index}\n" for folder in "abc" for index in range(2)]
    for name in files:
        (tmp_path / name).unlink()
    bundle.fetch()
    assert tree(tmp_path) == files


def test_a_named_output_is_written_through_a_link(here, tmp_path):
    (tmp_path / "real").write_text("stale")
    (tmp_path / "link").symlink_to("real")
    assert here.submit(["echo", "new"], stdout="link").wait().ok
    assert ((tmp_path / "link").is_symlink(), (tmp_path / "real").read_text()) == (True, "new\n")


def test_a_folder_that_two_tasks_return_holds_the_files_of_both(here, tmp_path):
    script = "mkdir -p d/e; echo same >d/same; echo $TOWLINE_TASK | tee d/e/own d/only$TOWLINE_TASK"
    with pytest.warns(towline.TowlineWarning, match="own as own"):
        here.submit(sh(script), count=2, outputs=["d"]).wait()
    assert sorted(path.read_text() for path in tmp_path.glob("d/e/own*")) == ["0\n", "1\n"]
    assert (os.listdir(tmp_path), sorted(os.listdir("d"))) == (["d"], ["e", "only0", "only1", "same"])
