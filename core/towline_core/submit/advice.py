"""Tell the user what in their file will not have the effect that they expect."""

import re

from towline_core.errors import InputError, did_you_mean
from towline_core.submit import keys, policy_names, syntaxes
from towline_core.submit.limits import MAX_NAME_WARNINGS
from towline_core.submit.lines import excerpt
from towline_core.submit.macros import COUNTERS
from towline_core.submit.settings import Settings, display_name
from towline_core.submit.state import Macro, State

_SAME_AS_UNSET = ("false", "never", "no", "")
_OTHER_UNIVERSES = {
    "java": "Use the vanilla universe, with java as the executable.",
    "grid": "Use the vanilla universe, and add the cluster as a site.",
    "local": "Use the vanilla universe with should_transfer_files = NO, on a pilot on this machine.",
    "scheduler": "Use the vanilla universe with should_transfer_files = NO, on a pilot on this machine.",
    "standard": "Use the vanilla universe.",
    "vm": "Use the container universe.",
}
UNIVERSE = syntaxes.one_of(
    "vanilla", "container", "docker", "parallel", *_OTHER_UNIVERSES, synonyms={"5": "vanilla", "mpi": "parallel"}
)


def check_keys(settings: Settings) -> None:
    """Warn of, or refuse, what one queue statement sets and Towline cannot honour."""
    _check_universe(settings)
    _check_transfer_time(settings)
    _check_transfer_lists(settings)
    _check_transfer_executable(settings)
    _check_functions(settings)
    _check_punctuation(settings)
    for key in settings.macros:
        if key in keys.HARMLESS:
            settings.text(key)
        elif key in keys.IGNORED or key in keys.REFUSED:
            _check_unsupported(key, settings)
        elif key in keys.KEY_ATTRIBUTES:
            cause, fix = f"{display_name(settings.macros[key])} cannot be set", f"Use {keys.KEY_ATTRIBUTES[key]}."
            settings.state.refuse(InputError(cause, fix=fix, place=settings.place(key)))


def _check_universe(settings: Settings) -> None:
    for name in sorted(_OTHER_UNIVERSES.keys() & settings.each("universe", UNIVERSE)):
        cause = f"the {name} universe is not supported"
        settings.state.refuse(InputError(cause, fix=_OTHER_UNIVERSES[name], place=settings.place("universe")))


def _check_transfer_time(settings: Settings) -> None:
    key = "when_to_transfer_output"
    if "on_success" in settings.each(key, syntaxes.WHEN):
        settings.state.warn(settings.place(key), f"{key}: the outputs of a failed task come back too")


def _check_transfer_lists(settings: Settings) -> None:
    never_transfers = set(settings.each("should_transfer_files", syntaxes.TRANSFER)) == {"no"}
    for key in ("transfer_input_files", "transfer_output_files", "transfer_checkpoint_files", "output_destination"):
        if never_transfers and settings.text(key).strip('"'):
            cause = f"{key} names files, but should_transfer_files is NO"
            settings.state.refuse(InputError(cause, fix="Remove one of the two lines.", place=settings.place(key)))


def _check_transfer_executable(settings: Settings) -> None:
    key = "transfer_executable"
    text = settings.columns.first_task(settings.text(key)).strip().lower()
    if text and not text.startswith(("t", "f", "y", "1")):
        settings.state.warn(settings.place(key), f"{key}: {excerpt(text)} means true, as under HTCondor; write false")


def _check_functions(settings: Settings) -> None:
    for key in ("requirements", "rank", *keys.POLICY_KEYS):
        if text := settings.columns.first_task(settings.text(key)).strip():
            expression = syntaxes.parse_before_matching(text)
            for name in expression.unknown_functions():
                settings.state.warn(settings.place(key), f"{key}: there is no function {name}, so it gives an error")
            for pattern in expression.refused_patterns():
                settings.state.warn(settings.place(key), f"{key}: RE2 cannot run {pattern}, so it gives an error")
            if key in keys.POLICY_KEYS:
                _check_policy_names(key, {name for _, name in expression.references()}, settings)


def _check_policy_names(key: str, names: set[str], settings: Settings) -> None:
    own = [name.removeprefix("+").removeprefix("my.") for name in settings.macros if name.startswith(("+", "my."))]
    known = [*policy_names.ALWAYS, *policy_names.AFTER_AN_ATTEMPT, *own]
    for name in sorted(names):
        if name.lower() not in map(str.lower, known):
            fix = did_you_mean(name, known) or ""
            settings.state.warn(
                settings.place(key), f"{key}: tasks have no attribute {name}, so it is undefined. {fix}".strip()
            )
        elif key in ("periodic_hold", "periodic_remove") and name.lower() in map(
            str.lower, policy_names.AFTER_AN_ATTEMPT
        ):
            settings.state.warn(settings.place(key), f"{key}: {name} is not known while a task runs, so it stops none")


def _check_punctuation(settings: Settings) -> None:
    """Any text is valid for these keys, so nothing else would notice."""
    for key in ("executable", "arguments", "environment", "output", "error", "log", "transfer_input_files"):
        macro = settings.find(key)
        if macro and not macro.text.startswith('"') and re.search(r"\s#", macro.text):
            settings.state.warn(macro.place, f"{key}: the # and what follows are part of the value, not a comment")
        if macro and macro.text.startswith(("\u201c", "\u201d")):
            settings.state.warn(macro.place, f"{key}: curly quotes do not quote; use straight ones")


def _check_unsupported(key: str, settings: Settings) -> None:
    if not settings.is_key(key) or _asks_for_nothing(key, settings.text(key).lower()):
        return
    name, place = settings.macros[key].name, settings.place(key)
    if key in keys.REFUSED:
        settings.state.refuse(InputError(f"{name} is not supported", fix=keys.REFUSED[key], place=place))
    else:
        settings.state.warn(place, f"{name} is ignored: {keys.IGNORED[key]}")


def _asks_for_nothing(key: str, text: str) -> bool:
    if key in ("transfer_input", "transfer_output", "transfer_error"):
        return text == "true"
    return text in _SAME_AS_UNSET


def check_names(state: State, queued: dict[str, Macro], variables: set[str]) -> None:
    """Warn of likely typos. `queued` holds the macros as they were at the last queue statement."""
    unused = []
    for key, macro in state.macros.items():
        if queued.get(key) is not macro:
            state.warn(macro.place, f"{display_name(macro)} has no effect, since no queue statement follows it")
        elif key not in state.referenced and key not in state.consulted:
            unused.append(macro)
    for macro in unused[:MAX_NAME_WARNINGS]:
        state.warn(macro.place, _unused(macro, state))
    defined = [*(macro.name for macro in state.macros.values()), *variables, *COUNTERS, "Cluster", "ClusterId"]
    for key, macro in list(state.undefined.items())[:MAX_NAME_WARNINGS]:
        fix = None if key in state.macros or key in variables else did_you_mean(key, defined)
        state.warn(macro.place, f"$({macro.name}) is not defined here, so it expands to nothing. {fix or ''}".strip())


def _unused(macro: Macro, state: State) -> str:
    if winner := state.outranked.get(macro.name.lower()):
        return f"{display_name(macro)} is ignored, since {display_name(winner)} is set"
    if macro.name.lower().startswith(keys.IGNORED_FAMILIES):
        return f"{macro.name} is ignored: it belongs to a part of HTCondor that Towline does not have"
    fix = did_you_mean(macro.name, keys.KNOWN) or ""
    return f"{macro.name} is not a key, and no $({macro.name}) reads it. {fix}".strip()
