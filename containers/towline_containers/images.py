"""Builds and inspects images on the user's own machine, through spython. Nodes never import this."""

from __future__ import annotations

import os
import subprocess
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from towline_containers.apptainer.program import Program, identify, last_words, locate
from towline_containers.base import ContainerError
from towline_containers.calls import Outcome
from towline_containers.references import on_loopback

# Failures to start a definition's %post section: the runtime's words, the setting that avoids them, and their cause.
_SECOND_TRIES = (
    ("Requesting capability set", "NO_PRIVS", "Root lacks some capabilities here, as it does inside a container."),
    ("error while starting the `faked' daemon", "IGNORE_FAKEROOT_COMMAND", "fakeroot cannot run in this image."),
)


class Description(NamedTuple):
    labels: dict[str, str]
    # The scripts that set the image's environment, by their paths in it.
    environment: dict[str, str]
    runscript: str | None
    definition: str | None
    help: str | None


def build(source: str, output: Path, *, sandbox: bool, show: Callable[[str], object]) -> None:
    """Builds `output`, which must not exist, and passes each line of the runtime's output to `show`."""
    program = _installed()
    if on_loopback(source):
        program = program.with_settings(NOHTTPS="true")
    outcome = _build(program, source, output, sandbox, show)
    for symptom, setting, reason in _SECOND_TRIES:
        if outcome.status != 0 and symptom in outcome.stderr:
            show(f"{reason} Trying again with {program.prefix}_{setting}=true.\n")
            program = program.with_settings(**{setting: "true"})
            outcome = _build(program, source, output, sandbox, show)
    if outcome.status != 0 or not output.exists():
        raise ContainerError(
            f"{program.title} could not build {source}: {last_words(outcome.stderr)}",
            "Its output above shows the step that failed. Nothing was written.",
        )


def inspect(image: Path) -> Description:
    program = _installed()
    answer = _client(program).inspect(str(image.absolute()))
    if "attributes" not in answer:
        raise ContainerError(
            f"{program.title} could not inspect {image}: {last_words(''.join(answer['message']))}",
            "If the file is damaged or incomplete, build or copy it again.",
        )
    found = answer["attributes"]
    return Description(
        found["labels"],
        found.get("environment", {}),
        found.get("runscript"),
        found.get("deffile"),
        found.get("helpfile"),
    )


def _installed() -> Program:
    path = locate(os.environ)
    if path is None:
        raise ContainerError(
            "Neither apptainer nor singularity is on PATH.",
            "Install Apptainer (it needs Linux), or load its module. A docker:// image needs no building: "
            "name it in container_image, and the nodes pull it.",
        )
    return identify(path, os.environ)


def _client(program: Program) -> Any:
    from spython.main import get_client

    client = get_client()
    client.quiet = True
    # spython would run `singularity`, a name that not every Apptainer installs.
    client._init_command = lambda action, flags=None: [program.path, *(flags or []), action]
    return client


def _build(program: Program, source: str, output: Path, sandbox: bool, show: Callable[[str], object]) -> Outcome:
    outcomes = []
    client = _client(program)
    # spython's own runner drops the exit status and the errors, and its streaming one deadlocks on long output.
    client._run_command = lambda argv, **_: outcomes.append(_follow(argv, program.environ, show))
    # Without --fix-perms, read-only folders in the image would keep an ordinary user from removing it.
    client.build(source, str(output), sandbox=sandbox, options=["--fix-perms"] if sandbox else [], sudo=False)
    return outcomes[0]


def _follow(argv: list[str], environ: Mapping[str, str], show: Callable[[str], object]) -> Outcome:
    tail: deque[str] = deque(maxlen=50)
    with subprocess.Popen(
        argv, env=environ, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    ) as process:
        try:
            for line in process.stdout or ():
                show(line)
                tail.append(line)
        except BaseException:
            # The caller is about to remove the folder that it writes to.
            process.terminate()
            process.communicate()
            raise
    return Outcome(process.returncode, "", "".join(tail))
