"""On the login node: see one run to its end while its user is away, and then give up its allocations."""

import sys
import time
from pathlib import Path

from towline._api import Api
from towline._embedded.personal import revive_after_crash
from towline._home import locked
from towline_core.errors import TowlineError

_ROUND_SECONDS = 1.0
_PATIENCE_SECONDS = 600.0


def _close_when_ended(home: Path, bundle: int) -> None:
    # Passive, so that a broker whose work cannot progress still leaves, and we with it.
    api = Api(revive_after_crash(home), lambda: revive_after_crash(home), passive=True)
    api.patience = _PATIENCE_SECONDS
    while api.get(f"bundles/{bundle}")["active"]:
        time.sleep(_ROUND_SECONDS)
    api.call("DELETE", f"runs/{bundle}")


def _main(home: Path, bundle: int) -> None:
    # An earlier one may be about to leave.
    with locked(home / "closers" / str(bundle), patience=3 * _ROUND_SECONDS) as is_only_one:
        if is_only_one:
            _close_when_ended(home, bundle)


if __name__ == "__main__":
    try:
        _main(Path(sys.argv[1]), int(sys.argv[2]))
    except TowlineError as error:
        sys.exit(f"{time.strftime('%F %T')} {error}")
