"""The broker advises in the keys of submit files, which a user of `each` has never seen."""

import re
from typing import Any

_FLAGS = {
    "request_cpus": "--cpus-per-task",
    "request_memory": "--memory",
    "request_gpus": "--gpus",
    "request_disk": "#SBATCH --tmp",
    "allowed_execute_duration": "--time",
    "max_materialize": "--jobs or the % of --array",
    "max_retries": "--max-retries",
}
_KEY = re.compile(rf"\b({'|'.join(_FLAGS)})\b( ?= ?)?")
_EDIT = re.compile(r"`towline edit \S+ (\S+)`, then `towline release \S+`")
_PHRASES = {
    "Let the files be transferred, or add that folder": "Work in a folder that the nodes share, or add this one",
    "The same `towline run` command": "The same command",
    ", or set a lower expected_runtime": "",
    "; set request_memory and request_disk": "; set request_memory",
}


def reworded(text: str) -> str:
    for phrase, ours in _PHRASES.items():
        text = text.replace(phrase, ours)
    text = _EDIT.sub(r"the same command with \1, which runs only what is not done", text)
    return _KEY.sub(lambda found: _FLAGS[found[1]] + (" " if found[2] else ""), text)


def reworded_reason(reason: dict[str, Any]) -> dict[str, Any]:
    texts = {key: reworded(reason[key]) for key in ("message", "fix") if reason[key]}
    return reason | texts | {"details": list(map(reworded, reason["details"]))}
