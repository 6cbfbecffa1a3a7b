"""HTCondor's file transfer plugins, which add schemes such as osdf://."""

from __future__ import annotations

import contextlib
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Mapping

from towline_pilot.log import log
from towline_pilot.node import task_environment
from towline_pilot.programs import run_program
from towline_pilot.transfers.retries import IsWanted, TransferError
from towline_wire.urls import public

_QUERY_SECONDS = 20.0
_TRANSFER_SECONDS = 20 * 3600.0  # as under HTCondor
_TOKEN = re.compile(r'(\w+)\s*=\s*("(?:\\.|[^"\\])*"|[\w.+-]+)')


def find_plugins(environ: Mapping[str, str]) -> dict[str, str]:
    """The program for each scheme. TOWLINE_PLUGINS lists programs or their folders; the last to claim one wins."""
    plugins: dict[str, str] = {}
    for entry in filter(None, map(str.strip, re.split("[:,]", environ.get("TOWLINE_PLUGINS", "")))):
        path = os.path.abspath(entry)
        try:
            inside = [os.path.join(path, name) for name in sorted(os.listdir(path))]
            programs = [each for each in inside if os.path.isfile(each) and os.access(each, os.X_OK)]
        except OSError:
            programs = [path]
        for program in programs:
            plugins |= dict.fromkeys(_schemes_of(program), program)
    return plugins


def transfer(program: str, pairs: list[tuple[str, str]], scratch: str, is_wanted: IsWanted, *, upload: bool) -> None:
    """Each pair is a URL and a path. One run of the plugin moves them all."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        asked, answered = os.path.join(folder, "in"), os.path.join(folder, "out")
        with open(asked, "w", encoding="utf-8", errors="surrogateescape") as file:
            file.writelines(f"[ Url = {_quoted(url)}; LocalFileName = {_quoted(path)} ]\n" for url, path in pairs)
        argv = [program, "-infile", asked, "-outfile", answered, *(["-upload"] if upload else [])]
        try:
            status, said = run_program(argv, task_environment(os.environ), folder, _TRANSFER_SECONDS, is_wanted)
        except OSError as error:
            raise TransferError(f"cannot run its plugin: {error.strerror}") from None
        answers: list[tuple[str, str]] = []
        with contextlib.suppress(FileNotFoundError), open(answered, encoding="utf-8", errors="replace") as file:
            answers = _attributes(file.read())
    successes = [value.lower() for name, value in answers if name == "transfersuccess"]
    if status == 0 and len(successes) >= len(pairs) and set(successes) == {"true"}:
        return
    reason = next((value for name, value in answers if name == "transfererror" and value), said)
    for url, _ in pairs:
        reason = reason.replace(url, public(url))
    facts = {(name, value.lower()) for name, value in answers}
    is_cut_off = bool(facts & {("errortype", "resolution"), ("errortype", "contact")})
    may_pass = bool(facts & {("transferretryable", "true"), ("retryable", "true")})
    cause = f"its plugin failed with status {status}: {reason or 'it gave no reason'}"
    raise TransferError(cause, passing=may_pass or is_cut_off or status < 0, blames_node=is_cut_off)


def _schemes_of(program: str) -> list[str]:
    try:
        answer = subprocess.run(
            [program, "-classad"], stdin=subprocess.DEVNULL, capture_output=True, timeout=_QUERY_SECONDS, check=True
        )
    except (OSError, subprocess.SubprocessError) as error:
        log(f"ignoring a plugin in TOWLINE_PLUGINS: {error}")
        return []
    ad = dict(_attributes(answer.stdout.decode(errors="replace")))
    if ad.get("multiplefilesupport", "").lower() != "true":
        log(f"ignoring the plugin {program}, whose -classad lacks MultipleFileSupport = true")
        return []
    return ad.get("supportedmethods", "").lower().replace(",", " ").split()


def _attributes(text: str) -> list[tuple[str, str]]:
    """Each plain attribute of any number of ClassAds, in old or new syntax, nested or not."""
    return [(name.lower(), _unquoted(value)) for name, value in _TOKEN.findall(text)]


def _unquoted(value: str) -> str:
    return re.sub(r'\\(["\\])', r"\1", value[1:-1]) if value.startswith('"') else value


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
