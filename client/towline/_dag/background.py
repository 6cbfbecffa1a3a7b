"""The process that drives a submitted DAG, in its submitter's environment. The follower starts it again if it dies."""

import json
import math
import os
import signal
import sys
import time
import traceback
import warnings
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from towline._api import Api
from towline._bundle import Bundle
from towline._dag.files import DagFiles
from towline._embedded.background import start_module
from towline._embedded.personal import revive_after_crash
from towline._login import Login
from towline._status import Status
from towline._warnings import TowlineWarning
from towline_core.errors import TowlineError

LOG = "follower.log"


def start_driver(api: Api, home: Path, number: int, files: DagFiles) -> None:
    """Returns once the DAG has a driver, or this one has ended."""
    given = json.dumps(asdict(api.login)).encode()
    process = start_module(__name__, home, home / LOG, str(number), files.path.name, given=given)
    while process.returncode is None and not files.has_driver():
        time.sleep(0.05)
    if process.returncode and process.returncode > 0:
        raise TowlineError(f"the process that drives bundle {number} did not start", fix=f"Its log is {home / LOG}.")


def keep_driven(api: Api, home: Path, files: DagFiles, status: Status) -> bool:
    """Says whether the DAG should have a driver in the background, which it then has."""
    standing = files.standing()
    is_stalled = standing.stalled == status.states and not status.active
    if standing.succeeded is not None or standing.error or is_stalled or not files.plan().is_followed:
        return False
    if not files.has_driver():
        start_driver(api, home, status.bundle, files)
    return True


def _drive(home: Path, number: int, files: DagFiles, login: Login) -> None:
    from towline._dag.driver import drive  # the parser is large, and those who only start us have no use for it

    environment = files.plan().environment
    os.environ.clear()
    os.environ.update(environment)

    def revive() -> Login:
        return replace(revive_after_crash(home), token=login.token)

    api = Api(login, revive if login.source == "personal" else None)
    api.patience = math.inf
    error: list[str | None] | None = None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", TowlineWarning)
        try:
            drive(Bundle(api, home, number, 0), files, lambda: None)
        except TowlineError as failure:
            error = [f"{failure.place}: {failure.cause}" if failure.place else failure.cause, failure.fix]
        except Exception as failure:  # or the follower would start us again and again
            traceback.print_exc()
            error = [str(failure), f"The log is {home / LOG}."]
    standing = files.standing()
    said = [str(each.message) for each in caught if each.category is TowlineWarning]
    files.save_standing(replace(standing, error=error, warnings=list(dict.fromkeys(standing.warnings + said))))


def _main(home: Path, number: int, key: str) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # which ends its scripts too
    files, login = DagFiles(home, key), Login(**json.load(sys.stdin))
    with suppress(KeyboardInterrupt), files.driven() as is_only_one:
        if is_only_one:
            _drive(home, number, files, login)


if __name__ == "__main__":
    _main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
