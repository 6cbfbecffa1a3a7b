"""What `run` does about an earlier run of the same file: start anew, go on with it, or repeat its failures."""

import os
import sys
from dataclasses import dataclass
from typing import Any

import typer

from towline._bundle import Bundle
from towline._client import Client
from towline._status import Status, status_from
from towline._submit.sharing import SitePaths
from towline._submit.submission import Describe, Submission, json_digest, sources_fingerprint
from towline._warnings import warn
from towline.cli.output import note, tally
from towline_core.errors import InputError
from towline_core.wording import counted


@dataclass(frozen=True)
class EarlierRun:
    status: Status
    notes: dict[str, Any]


def run_key(file: str, macros: dict[str, str]) -> str:
    folder, name = os.path.split(os.path.abspath(file))
    return json_digest([os.path.realpath(folder), name, sorted(macros.items())])


def unfinished_run(client: Client, key: str) -> EarlierRun | None:
    """The latest run, unless it succeeded and said so."""
    for document in client._api.get("bundles", run_key=key)[:1]:
        earlier = EarlierRun(status_from(document), client._api.get(f"bundles/{document['bundle']}/notes"))
        if not (earlier.status.ok and earlier.notes["concluded"]):
            return earlier
    return None


def is_edited(earlier: EarlierRun, describe: Describe) -> bool:
    return bool(earlier.notes["fingerprints"]["sources"] != sources_fingerprint(describe(earlier.status.bundle)))


def revise(
    client: Client, earlier: EarlierRun, describe: Describe, sites: SitePaths, file: str, *, resume: bool
) -> bool:
    """Give the earlier bundle what has changed since. False if the user would rather start anew."""
    status = earlier.status
    with Submission(describe, late_values=True, number=status.bundle, sites=sites) as current:
        then, now = earlier.notes["fingerprints"], current.fingerprints()
        edited = then["sources"] != now["sources"]
        if edited and not resume and not chooses_to_resume(file, status):
            return False
        if edited and current.description.count != status.count:
            cause = f"{file} now has {counted(current.description.count, 'task')}, and its last run had {status.count}"
            raise InputError(cause, fix="Use --fresh to run them all.")
        bundle = client.bundle(status.bundle)
        if not edited and then["tasks"] != now["tasks"]:
            if earlier.notes["purged"]:
                return False
            warn(
                f"{file} would now give other tasks. Going on with the earlier tasks, and with their "
                "inputs as they were then; --fresh starts anew."
            )
        elif then != now or earlier.notes["purged"]:
            if status.unfetched:
                bundle.fetch()  # to where the earlier description said
            current.open(client._api, revises=True)
            current.send_tasks()
            current.publish({"fingerprints": now})
            what = file if edited else "An input or the executable"
            if then != now:
                note(f"{what} has changed; tasks that are not done get the new one.")
    return True


def reopen(bundle: Bundle, earlier: EarlierRun) -> None:
    status = earlier.status
    note(f"Resuming bundle {status.bundle}: {tally(status)}.")
    if earlier.notes["concluded"] or not (status.active or status.paused):
        bundle.retry()
        bundle.release()


def retire(client: Client, earlier: EarlierRun) -> None:
    """What it finished comes home now, since later it would replace the new run's outputs."""
    bundle = client.bundle(earlier.status.bundle)
    bundle.cancel()
    client._api.call("DELETE", f"runs/{bundle.number}")
    if bundle.status().unfetched:
        bundle.wait()


def chooses_to_resume(file: str, status: Status) -> bool:
    changed = f"{file}, a file that it reads or the working folder has changed"
    changed += f" since bundle {status.bundle} ({tally(status)})"
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        fix = "Choose: --resume keeps the finished tasks and runs the rest as the file is now; --fresh runs all again."
        raise InputError(changed, fix=fix)
    note(f"{changed}.")
    while True:
        answer = typer.prompt(
            "Resume the unfinished tasks as the file is now, or start fresh? [resume/fresh]", err=True
        )
        if answer.lower() in ("r", "resume", "f", "fresh"):
            return bool(answer.lower().startswith("r"))
