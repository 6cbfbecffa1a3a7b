"""The keys that say how a task is stopped, and when its state is saved."""

from typing import Any

from towline_core.errors import InputError
from towline_core.submit import syntaxes, words
from towline_core.submit.lines import excerpt
from towline_core.submit.settings import Settings
from towline_core.submit.syntaxes import Syntax

# By Linux's numbers. The others stop a process, or mean a fault.
_SIGNALS = {1: "HUP", 2: "INT", 3: "QUIT", 6: "ABRT", 9: "KILL", 10: "USR1", 12: "USR2", 14: "ALRM", 15: "TERM"}
_SIGNALS |= {20: "TSTP", 23: "URG", 24: "XCPU", 28: "WINCH"}
_SHORTEST_INTERVAL = 1.0


def _signal(text: str) -> str:
    word = words.unquote(text).strip().upper()
    for number, name in _SIGNALS.items():
        if word in (name, f"SIG{name}", str(number)):
            return f"SIG{name}"
    fix = f"Choose one of: {', '.join(f'SIG{name}' for name in _SIGNALS.values())}."
    raise InputError(f"{excerpt(text)} is not a signal that a task can be sent", fix=fix)


def _exit_code(text: str) -> int:
    code: int = syntaxes.whole_number().parse(text)
    if not 0 <= code <= 255:
        raise InputError(f"no program can exit with {code}", fix="Give a number up to 255, such as 85.")
    return code


def _interval(text: str) -> float | str:
    if words.unquote(text).strip().lower() == "auto":
        return "auto"
    seconds: float = syntaxes.DURATION.parse(text)
    if seconds < _SHORTEST_INTERVAL:
        raise InputError(f"{excerpt(text)} is too short", fix="Give 1s or more, such as 30m, or auto.")
    return seconds


SIGNAL = Syntax(_signal)
_EXIT_CODE = Syntax(_exit_code)
_ON_EVICT = Syntax(lambda text: syntaxes.WHEN.parse(text) == "on_exit_or_evict" or None)
_OCCASIONS = (
    ("exit_code", "checkpoint_exit_code", _EXIT_CODE),
    ("interval", "checkpoint_interval", Syntax(_interval)),
    ("on_evict", "when_to_transfer_output", _ON_EVICT),
)
_DETAILS = (("signal", "checkpoint_signal", SIGNAL), ("files", "transfer_checkpoint_files", syntaxes.OPTIONAL_FILES))


def checkpointing(settings: Settings) -> tuple[str, dict[str, Any] | None]:
    """The key to blame for it, and the `Checkpointing`, if the tasks ever save their state."""
    values = {name: settings.value(key, syntax) for name, key, syntax in (*_OCCASIONS, *_DETAILS)}
    given = {name: value for name, value in values.items() if value is not None}
    occasions = [key for name, key, _ in _OCCASIONS if name in given]
    if "signal" in given and "exit_code" not in given:
        cause = "checkpoint_signal asks the program to save and exit, but checkpoint_exit_code is not set"
        _refuse(settings, "checkpoint_signal", cause, "Set it to the code with which the program then exits.")
    elif "files" in given and not occasions:
        ways = "checkpoint_exit_code, checkpoint_interval or when_to_transfer_output = ON_EXIT_OR_EVICT"
        key = "transfer_checkpoint_files"
        settings.state.warn(settings.place(key), f"{key} has no effect without {ways}")
    successes = {code or 0 for code in settings.each("success_exit_code", syntaxes.whole_number())}
    if successes & set(settings.each("checkpoint_exit_code", _EXIT_CODE)):
        cause = "checkpoint_exit_code is also the code of success, so the task would never end"
        _refuse(settings, "checkpoint_exit_code", cause, "Have the program exit with another, such as 85.")
    blamed = "transfer_checkpoint_files" if "files" in given else next(iter(occasions), "")
    return blamed, given if occasions else None


def _refuse(settings: Settings, key: str, cause: str, fix: str) -> None:
    settings.state.refuse(InputError(cause, fix=fix, place=settings.place(key)))
