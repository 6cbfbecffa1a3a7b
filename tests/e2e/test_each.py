"""`towline each`, from the command line."""

import shlex
import signal

from support.commands import eventually, lines_of


def test_output_is_whole_and_in_order_and_only_failures_are_repeated(towline):
    # The first command ends last, and the last one's output is too large to ride in a message.
    command = (
        "echo {} begins; echo {#} >&2; if [ {#} = 1 ]; then until [ -e 3 ]; do sleep 0.02; done; fi; "
        '[ {#} != 3 ] || seq 20000; touch {#}; echo {} ends; [ {#} != 2 ] || [ -n "$MENDED" ]'
    )
    words, items = ("each", "-k", "-j", 2, "-0", command), "a b\0it's $$(Arch)\0-n\nx\0"
    first = towline(*words, stdin=items, status=1)
    numbers = "".join(f"{number}\n" for number in range(1, 20001))
    assert first.stdout == (
        f"a b begins\na b ends\nit's $$(Arch) begins\nit's $$(Arch) ends\n-n\nx begins\n{numbers}-n\nx ends\n"
    )
    assert "1\n2\n3\n" in "".join(line for line in first.stderr.splitlines(True) if line[0].isdigit())
    assert "1 command failed: exit code 1\n  Task 1.1: echo 'it'\"'\"'s $$(Arch)' begins" in first.stderr
    assert towline(*words, stdin=items, MENDED="1").stdout == "it's $$(Arch) begins\nit's $$(Arch) ends\n"
    assert [task["attempts"] for task in towline.json("tasks", 1)] == [1, 2, 1]


def test_needs_are_told_of_as_flags_and_a_new_one_reaches_what_is_not_done(towline):
    command = ("until [ -e go ]; do sleep 0.05; done; echo {}", ":::", "a")
    assert "Lower --memory" in towline("each", "--memory", "9000TB", *command, status=2).stderr
    held = towline("each", "--time", "0.2s", *command, status=1).stderr
    assert "1 command held: ran longer than its --time" in held
    assert "the same command with --time" in held
    towline.write("go", "")
    done = towline("each", "--time", "1h", *command, "--json")
    assert ('"states": {"done": 1}' in done.stdout, "Resuming" in done.stderr) == (True, True)
    assert "a" in done.stderr.splitlines()


def test_output_is_shown_once_across_an_interruption_and_a_detached_run(towline):
    command = "[ {} != b ] || until [ -e go ]; do sleep 0.05; done; echo {}"
    words = ("each", "-k", "--cpus", 1, command, ":::", "a", "b", "c")
    process = towline.start(*words)
    eventually(lambda: "a" in lines_of(process.log))
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    assert "in the background" in towline(words[0], "--detach", *words[1:]).stdout
    towline.write("go", "")
    assert towline(*words).stdout == "b\nc\n"


def test_an_array_keeps_to_its_cap_and_an_edited_script_needs_a_choice(towline):
    script = (
        "#!/bin/bash\n#SBATCH -a 1-5:2%1 -o logs/%x-%A_%a\nmkdir lock || exit 9\nsleep 0.05\n"
        'srun -n1 echo "$1" $SLURM_ARRAY_TASK_ID\nrmdir lock\n'
    )
    towline.write("job.sh", script + "[ $SLURM_ARRAY_TASK_ID != 3 ]\n").chmod(0o644)
    failed = towline("each", "--cpus", 3, "job.sh", "a b", status=1).stderr
    assert "Task 1.1: SLURM_ARRAY_TASK_ID=3 /bin/bash" in failed
    assert "    a b 3\n" in failed
    towline.write("job.sh", script)
    assert "--resume keeps the finished tasks" in towline("each", "job.sh", "a b", status=2).stderr
    towline("each", "--resume", "job.sh", "a b")
    logs = {path.name: path.read_text() for path in (towline.work / "logs").iterdir()}
    assert logs == {f"job.sh-1_{index}": f"a b {index}\n" for index in (1, 3, 5)}


def test_a_dry_run_no_items_and_mistakes_need_no_broker(towline):
    printed = towline("each", "--dry-run", "-q", "grep", "a b", "{}", stdin="c d\n").stdout
    assert shlex.split(printed) == ["grep", "a b", "c d"]
    assert towline.json("each", "rm", ":::", "a b", "--dry-run") == {"count": 1, "tasks": [{"command": "rm 'a b'"}]}
    assert "no items" in towline("each", "rm").stderr
    assert "write 30s or 30m" in towline("each", "--time", 30, "rm", status=2).stderr
    assert "takes no items" in towline("each", "--array", 1, "true", ":::", "a", status=2).stderr
    assert not (towline.home / "broker.json").exists()
