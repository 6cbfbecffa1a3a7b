"""From a queue statement's keys to its `Part`."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from towline_core.description import Part
from towline_core.errors import InputError, did_you_mean
from towline_core.submit import expressions, matching, syntaxes, words
from towline_core.submit.advice import UNIVERSE
from towline_core.submit.checkpoints import SIGNAL, checkpointing
from towline_core.submit.environments import SECRETS, chosen_variables
from towline_core.submit.factoring import factor
from towline_core.submit.flexibility import flexibility
from towline_core.submit.keys import ALL_SPELLINGS, POLICY_KEYS
from towline_core.submit.memory_retries import retry_memory
from towline_core.submit.resources import custom_resources
from towline_core.submit.settings import Settings
from towline_core.submit.syntaxes import Syntax

_RETRIES = syntaxes.whole_number(0)
_IN_PLACE = Syntax(lambda text: syntaxes.TRANSFER.parse(text) == "no", empty=bool)
_TRANSFER_EXECUTABLE = Syntax(lambda text: text[0] not in "Ff")  # HTCondor reads only the first letter
_FAILURES = Syntax(lambda text: 0 if text.lower() == "never" else _RETRIES.parse(text))
_FLAG = replace(syntaxes.BOOLEAN, empty=bool)

# A field of `TaskDescription`, the key that sets it, and that key's syntax.
_PLAIN_FIELDS: tuple[tuple[str, str, Syntax], ...] = (
    ("transfer_executable", "transfer_executable", _TRANSFER_EXECUTABLE),
    ("args", "arguments", syntaxes.ARGUMENTS),
    ("env", "environment", syntaxes.ENVIRONMENT),
    ("initialdir", "initialdir", syntaxes.TEXT),
    ("stdin", "input", syntaxes.STREAM),
    ("stdout", "output", syntaxes.STREAM),
    ("stderr", "error", syntaxes.STREAM),
    ("log", "log", syntaxes.STREAM),
    ("outputs", "transfer_output_files", syntaxes.OPTIONAL_FILES),
    ("remaps", "transfer_output_remaps", syntaxes.REMAPS),
    ("preserve_relative_paths", "preserve_relative_paths", _FLAG),
    ("in_place", "should_transfer_files", _IN_PLACE),
    ("transfer_container", "transfer_container", syntaxes.BOOLEAN),
    ("mpi_ranks", "mpi_ranks", syntaxes.whole_number(1)),
    ("mpi_ranks_per_node", "mpi_ranks_per_node", syntaxes.whole_number(1)),
    ("output_destination", "output_destination", syntaxes.NAME),
    ("plugins", "transfer_plugins", syntaxes.PLUGINS),
    ("cpus", "request_cpus", syntaxes.COUNT),
    ("gpus", "request_gpus", syntaxes.GPUS),
    ("expected_runtime", "expected_runtime", syntaxes.DURATION),
    ("rank", "rank", syntaxes.EXPRESSION),
    ("priority", "priority", syntaxes.whole_number()),
    ("concurrency_limits", "concurrency_limits", syntaxes.LIMITS),
    ("max_materialize", "max_materialize", syntaxes.whole_number(1)),
    ("hold", "hold", _FLAG),
    ("success_exit_code", "success_exit_code", syntaxes.whole_number()),
    ("hold_after_failures", "hold_after_failures", _FAILURES),
    ("duplicate_stragglers", "duplicate_stragglers", _FLAG),
    ("kill_signal", "kill_sig", SIGNAL),
    ("vacate_time", "job_max_vacate_time", syntaxes.SECONDS),
)


class _Description:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.fields: dict[str, Any] = {}
        self.origins = {"queue": settings.queue_place}

    def set(self, field: str, key: str, value: Any) -> None:
        if value is not None:
            self.fields[field] = value
            self.origins[field] = self.settings.place(key)


def build_part(settings: Settings) -> Part:
    task = _Description(settings)
    for field, key, syntax in _PLAIN_FIELDS:
        if settings.text(key):
            task.set(field, key, settings.value(key, syntax))
    for step in _STEPS:
        step(task, settings)
    template, rows = settings.columns.finish(task.fields)
    return Part(template, settings.columns.first, settings.columns.count, rows, task.origins)


def _container(task: _Description, settings: Settings) -> None:
    image, docker = settings.text("container_image"), settings.text("docker_image")
    if image and docker:
        raise InputError(
            "both container_image and docker_image are set", fix="Keep one.", place=settings.place("docker_image")
        )
    key = "container_image" if image else "docker_image" if docker else "my.singularityimage"
    if docker:
        name = settings.columns.derive(_image_name, docker)
        task.set("container", key, settings.value(key, syntaxes.NAME, settings.columns.derive(_in_registry, name)))
        task.set("container_scheme_implied", key, settings.value(key, Syntax(lambda text: "://" not in text), name))
    elif image:
        task.set("container", key, settings.value(key, syntaxes.NAME))
    elif settings.text(key):
        task.set("container", key, settings.value(key, Syntax(partial(_image_attribute, settings))))
    universes = settings.each("universe", syntaxes.TEXT)
    if "container" not in task.fields and any(str(name).lower() in ("docker", "container") for name in universes):
        raise InputError(
            "this universe needs an image", fix="Set container_image or docker_image.", place=settings.place("universe")
        )


def _image_name(text: str) -> str:
    return words.unquote(text.strip()).strip()


def _in_registry(name: str) -> str:
    return name if "://" in name or not name else f"docker://{name}"


def _image_attribute(settings: Settings, text: str) -> str | None:
    image = expressions.evaluate(text)
    if isinstance(image, str):
        return image or None
    if text.lower() != "undefined":
        cause, place = "+SingularityImage is not a plain string", settings.place("my.singularityimage")
        settings.state.refuse(InputError(cause, fix="Name one image, in double quotes.", place=place))
    return None


def _program(task: _Description, settings: Settings) -> None:
    if command := settings.trimmed("shell"):
        if not settings.columns.is_solid(command):
            raise InputError("shell is empty for some tasks", fix="Check the items.", place=settings.place("shell"))
        task.set("executable", "shell", "/bin/sh")
        task.set("transfer_executable", "shell", False)
        task.set("args", "shell", ["-c", command])
        return

    executable = settings.trimmed("executable")
    if "container" not in task.fields and not (executable and settings.columns.is_solid(executable)):
        raise _no_executable(settings)
    task.set("executable", "executable", executable)


def _no_executable(settings: Settings) -> InputError:
    for key, macro in settings.macros.items():
        if key != "executable" and did_you_mean(key, ["executable"]):
            return InputError(f"{macro.name} is not a key", fix="Did you mean executable?", place=macro.place)
    return InputError(
        "the executable is empty" if settings.find("executable") else "no executable is set",
        fix="Name the program before the queue statement: executable = my_program",
        place=settings.place("executable"),
    )


def _sizes(task: _Description, settings: Settings) -> None:
    for field, key, syntax in (("memory", "request_memory", syntaxes.MEMORY), ("disk", "request_disk", syntaxes.DISK)):
        task.set(field, key, settings.value(key, syntax))
    task.set("retry_memory", *retry_memory(settings))
    if syntaxes.SIZE_LIST.match(settings.columns.first_task(settings.text("request_disk"))):
        settings.state.warn(settings.place("request_disk"), "request_disk: only the first size is used")


def _machines(task: _Description, settings: Settings) -> None:
    key = "machine_count"
    if "parallel" not in settings.each("universe", UNIVERSE):
        if settings.text(key) not in ("", "1"):
            settings.state.warn(settings.place(key), f"{key} has no effect without universe = parallel")
    elif "mpi_ranks" in task.fields:
        if settings.text(key):
            settings.state.warn(settings.place(key), f"{key} is ignored, since mpi_ranks is set")
    elif settings.text(key):
        task.set("mpi_ranks", key, settings.value(key, syntaxes.whole_number(1)))
        if "mpi_ranks_per_node" not in task.fields:
            task.set("mpi_ranks_per_node", key, 1)
    else:
        cause, fix = "the parallel universe needs machine_count", "Set machine_count or mpi_ranks."
        settings.state.refuse(InputError(cause, fix=fix, place=settings.place("universe")))
    if "mpi_ranks_per_node" in task.fields and "mpi_ranks" not in task.fields:
        cause, fix = "mpi_ranks_per_node is set, but mpi_ranks is not", "Say how many ranks there are in all."
        settings.state.refuse(InputError(cause, fix=fix, place=settings.place("mpi_ranks_per_node")))


def _time_limit(task: _Description, settings: Settings) -> None:
    keys = [key for key in ("allowed_execute_duration", "allowed_job_duration") if settings.text(key)]
    if keys:
        limits = [settings.each(key, syntaxes.TIME_LIMIT) for key in keys]
        tasks = range(max(map(len, limits)))
        shortest = [min(filter(None, (each[n % len(each)] for each in limits)), default=None) for n in tasks]
        task.set("max_runtime", keys[0], factor(shortest, settings.columns))


def _s3(task: _Description, settings: Settings) -> None:
    names = [
        name for name in ("access_key_id_file", "secret_access_key_file", "region") if settings.text(f"aws_{name}")
    ]
    if names:
        task.set("s3", f"aws_{names[0]}", {name: settings.value(f"aws_{name}", syntaxes.NAME) for name in names})


def _inputs(task: _Description, settings: Settings) -> None:
    # Entry by entry, so that the shared ones stay plain whatever the items hold.
    key = "transfer_input_files"
    if entries := words.list_entries(settings.text(key)):
        task.set("inputs", key, [name for entry in entries for name in settings.value(key, syntaxes.FILES, entry)])


def _checkpointing(task: _Description, settings: Settings) -> None:
    task.set("checkpointing", *checkpointing(settings))


def _surroundings(task: _Description, settings: Settings) -> None:
    secrets: set[str] = set()
    if settings.is_key("secrets"):
        # Any later message would quote the secret as if it were a name.
        if re.search(r"(^|,)[^=,]*\$ENV\(", settings.macros["secrets"].text, re.IGNORECASE):
            cause, fix = "secrets takes the names of variables, and $ENV() gives a value", "Write just the name."
            raise InputError(cause, fix=fix, place=settings.place("secrets"))
        task.set("secrets", "secrets", settings.value("secrets", SECRETS))
        secrets = secrets.union(*settings.each("secrets", SECRETS))
    syntax = Syntax(lambda text: chosen_variables(text, settings.state.environ, secrets), empty=dict)
    task.set("inherited_env", "getenv", settings.value("getenv", syntax) or None)


def _requirements(task: _Description, settings: Settings) -> None:
    task.set("requirements", "requirements", matching.requirements(settings))


def _attributes(task: _Description, settings: Settings) -> None:
    syntax = replace(syntaxes.EXPRESSION, empty=lambda: "undefined")
    names = {key: f"Request{name}" for key, name in custom_resources(settings).items()}
    for key, macro in settings.macros.items():
        if key.startswith("my.") and key not in ALL_SPELLINGS and words.is_attribute(macro.name[3:]):
            names[key] = macro.name[3:]
    if names:
        task.set("attributes", next(iter(names)), {name: settings.value(key, syntax) for key, name in names.items()})


def _policy(task: _Description, settings: Settings) -> None:
    policy = {key: settings.value(key, _policy_syntax(key)) for key in POLICY_KEYS if settings.text(key)}
    if policy:
        task.set("policy", next(iter(policy)), policy)


def _retries(task: _Description, settings: Settings) -> None:
    text = settings.columns.derive(
        _retry_count, *map(settings.trimmed, ("max_retries", "retry_until", "success_exit_code"))
    )
    task.set("max_retries", "max_retries", settings.value("max_retries", _RETRIES, text))


def _retry_count(max_retries: str, retry_until: str, success_exit_code: str) -> str:
    """Under HTCondor, either of the other two keys turns on two retries."""
    return max_retries or ("2" if retry_until or success_exit_code else "")


def _policy_syntax(key: str) -> Syntax:
    """An item may leave a policy empty for its task, which then gets the expression that changes nothing."""
    neutral = "true" if key == "on_exit_remove" else "undefined" if key.endswith(("reason", "subcode")) else "false"
    if key == "retry_until":
        return Syntax(_retry_until, empty=lambda: neutral)
    return replace(syntaxes.EXPRESSION, empty=lambda: neutral)


def _retry_until(text: str) -> str:
    is_exit_code = re.fullmatch(r"[-+]?[0-9]{1,9}", text)
    return f"ExitCode =?= {int(text)}" if is_exit_code else str(syntaxes.EXPRESSION.parse(text))


def _whole_bundle(task: _Description, settings: Settings) -> None:
    bundle = settings.state.bundle
    name, on_finish = (settings.columns.first_task(settings.text(key)) for key in ("batch_name", "on_finish"))
    bundle.name = bundle.name or syntaxes.NAME.read(name)
    bundle.on_finish = on_finish.strip() or bundle.on_finish


def _setup(task: _Description, settings: Settings) -> None:
    if settings.is_key("setup"):
        task.set("setup", "setup", settings.value("setup", syntaxes.TEXT))


def _sites(task: _Description, settings: Settings) -> None:
    if settings.is_key("sites"):
        task.set("sites", "sites", settings.value("sites", syntaxes.NAMES))


def _flexibility(task: _Description, settings: Settings) -> None:
    for key, value in flexibility(settings).items():
        task.set(key, key, value)


# The container decides whether a program is needed, and the last four must see every other key's references.
_STEPS: tuple[Callable[[_Description, Settings], None], ...] = (
    _container,
    _program,
    _sizes,
    _machines,
    _time_limit,
    _inputs,
    _s3,
    _checkpointing,
    _requirements,
    _attributes,
    _policy,
    _retries,
    _whole_bundle,
    _surroundings,
    _setup,
    _sites,
    _flexibility,
)
