import pytest

TOKEN = "tl_" + "x-_9" * 10 + "abc"


@pytest.mark.parametrize(
    ("lines", "field", "expected"),
    [
        ("checkpoint_exit_code = 85", "checkpointing", {"exit_code": 85}),
        ("+SuccessCheckpointExitCode = 85", "checkpointing", {"exit_code": 85}),
        ("when_to_transfer_output = ON_EXIT_OR_EVICT", "checkpointing", {"on_evict": True}),
        ("when_to_transfer_output = ON_EXIT", "checkpointing", None),
        (
            'checkpoint_interval = 30m\ntransfer_checkpoint_files = "a, b/"',
            "checkpointing",
            {"interval": 1800.0, "files": ["a", "b/"]},
        ),
        (
            'checkpoint_exit_code = 1\n+CheckpointSig = "SIGUSR2"',
            "checkpointing",
            {"exit_code": 1, "signal": "SIGUSR2"},
        ),
        ("checkpoint_interval = Auto", "checkpointing", {"interval": "auto"}),
        ("duplicate_stragglers = yes", "duplicate_stragglers", True),
        ("kill_sig = 10", "kill_signal", "SIGUSR1"),
        ("kill_sig = int", "kill_signal", "SIGINT"),
        ("job_max_vacate_time = 2 * 60", "vacate_time", 120.0),
        ("kill_sig_timeout = 0", "vacate_time", 0.0),
        ("hold_after_failures = never", "hold_after_failures", 0),
        ("secrets = A B, C = ~/my key.txt", "secrets", {"A": {}, "B": {}, "C": {"file": "~/my key.txt"}}),
    ],
)
def test_a_key_sets_its_field(folder, lines, field, expected):
    assert folder.task(lines).get(field) == expected


def test_checkpoint_files_may_differ_between_tasks(folder):
    tasks = folder.tasks("checkpoint_exit_code = 85\ntransfer_checkpoint_files = $(x).h5\nqueue x in a b")
    assert [task["checkpointing"]["files"] for task in tasks] == [["a.h5"], ["b.h5"]]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("kill_sig = SIGSTOP", "not a signal that a task can be sent"),
        ("checkpoint_exit_code = 256", "no program can exit with 256"),
        ("checkpoint_interval = 0", "too short"),
        ("secrets = hunter2!", "entry 1 names no variable"),
        ("secrets = $ENV(KEY:hunter2)", "Write just the name"),
        ("secrets = A=", "names no file"),
    ],
)
def test_mistakes(folder, line, words):
    error = folder.error(f"{line}\nqueue")
    assert error.startswith("job.sub:2") and words in error and "hunter2" not in error


@pytest.mark.parametrize("getenv", ["true", "TOWLINE_TOKEN, HEADER, KEY, PLAIN"])
def test_getenv_carries_no_token_under_any_name_and_no_secret(folder, getenv):
    environ = {"TOWLINE_TOKEN": TOKEN, "HEADER": f"Bearer {TOKEN}", "KEY": "hunter2", "PLAIN": "x"}
    assert folder.task(f"getenv = {getenv}\nsecrets = KEY", environ=environ)["inherited_env"] == {"PLAIN": "x"}
