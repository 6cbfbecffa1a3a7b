"""The background process of a detached run. It does what `run` would, and records the outcome for the next one."""

import json
import os
import signal
import sys
import time
import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from towline._api import Api
from towline._bundle import Bundle
from towline._dag.bundle import with_nodes
from towline._embedded.personal import ensure_broker
from towline._login import Login
from towline._warnings import TowlineWarning
from towline.cli.crew import Crew
from towline.cli.run_files import RunFiles
from towline_core.errors import TowlineError

_PATIENCE_SECONDS = 60.0


def _keep(home: Path, files: RunFiles, orders: dict[str, Any]) -> None:
    login = Login(**orders["login"])
    api = Api(login, (lambda: replace(ensure_broker(home), token=login.token)) if login.source == "personal" else None)
    api.patience = _PATIENCE_SECONDS
    bundle = with_nodes(Bundle(api, home, orders["bundle"], orders["count"]), drives=True)
    crew = Crew(api, home, orders["site_ids"], orders["pilot_args"])
    crew.forecast_files = orders["forecast_files"]
    facts = {"pid": os.getpid(), "crew": orders["crew"]}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", TowlineWarning)
        try:
            crew.start(bundle.number)
            files.record(bundle.number, **facts)
            outcome = crew.watch(bundle)
            facts |= {"states": outcome.status.states, "reasons": outcome.reasons}
        except TowlineError as error:
            facts["error"] = {"cause": error.cause, "fix": error.fix}
        except OSError as error:
            facts["error"] = {"cause": str(error), "fix": None}
        finally:
            with suppress(TowlineError):  # the command that collects the outcome tries again
                crew.dismiss(bundle.number)
    said = [str(each.message) for each in caught if each.category is TowlineWarning]
    files.record(bundle.number, **facts, warnings=said)


def _main(home: Path, files: RunFiles) -> None:
    # As in the foreground, TERM pauses the run.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), files.kept():
        _keep(home, files, json.load(sys.stdin))


if __name__ == "__main__":
    try:
        _main(Path(sys.argv[1]), RunFiles(Path(sys.argv[2])))
    except (TowlineError, OSError) as error:
        sys.exit(f"{time.strftime('%F %T')} {error}")
