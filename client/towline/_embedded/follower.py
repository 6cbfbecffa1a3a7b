"""The background process that brings outputs home after `submit`. There is one for each TOWLINE_HOME and broker."""

import json
import sys
import threading
import time
from dataclasses import asdict, replace
from pathlib import Path

from towline._api import Api
from towline._dag.background import keep_driven
from towline._dag.files import dag_files
from towline._deliver.courier import BACKLOG, Courier
from towline._embedded.background import start_module
from towline._embedded.personal import revive_after_crash
from towline._failures import NoRoomError
from towline._home import locked, private_folder
from towline._login import Login
from towline._status import Status, status_from
from towline_core.errors import AccessError, TowlineError, UnreachableError
from towline_wire.text import one_entry

_ROUND_SECONDS = 0.5
_PATIENCE_SECONDS = 86400.0


def follow(api: Api, home: Path, bundle: int | None = None) -> None:
    """Add a bundle to those that are followed, and start the follower if there are any and it is not running."""
    if api.login.source == "site":
        return  # the way to that broker ends with this process
    if bundle is None and not any((home / "following").glob("*/[0-9]*")):
        return
    broker = api.get("me")
    folder = private_folder(home / "following" / f"{broker['broker']}-{broker['user']}")
    if bundle is not None:
        (folder / str(bundle)).touch()
    with locked(folder / "lock") as is_free:
        pass
    if is_free and _followed(folder):
        given = json.dumps(asdict(api.login)).encode()
        start_module(__name__, home, home / "follower.log", str(folder), given=given)


class _Follower:
    def __init__(self, home: Path, folder: Path, login: Login) -> None:
        self._home = home
        self._folder = folder
        self._api = Api(login, self._revive if login.source == "personal" else None, passive=True)
        self._couriers: dict[int, Courier] = {}

    def run(self) -> None:
        # A bundle that is added just as we leave finds the lock taken, so we look once more after letting go.
        while _followed(self._folder):
            with locked(self._folder / "lock", patience=0.3) as held:
                if not held:
                    return
                self._follow_all()

    def _follow_all(self) -> None:
        heard_at = time.monotonic()
        while bundles := _followed(self._folder):
            brought = 0
            try:
                brought = sum(map(self._follow, bundles))
                heard_at = time.monotonic()
            except UnreachableError:
                if time.monotonic() - heard_at > _PATIENCE_SECONDS:
                    raise
            time.sleep(0 if brought >= BACKLOG else min(_ROUND_SECONDS * len(bundles), 10.0))

    def _follow(self, bundle: int) -> int:
        """Bring one page, so that a large bundle holds up no other. Gives its length."""
        marker = self._folder / str(bundle)
        try:
            added_at = marker.stat().st_mtime_ns
            status = status_from(self._api.get(f"bundles/{bundle}"))
            if self._keeps_dag_going(status):
                return 0
            courier = self._couriers[bundle] = self._couriers.get(bundle) or Courier(self._api, self._home, bundle)
            brought = courier.bring_new() if status.unfetched else 0
            if brought or not status.ended or marker.stat().st_mtime_ns != added_at:
                return brought
            threading.Thread(target=_finish, args=(courier, status)).start()  # `on_finish` may take hours
        except NoRoomError:
            return 0  # the next round tries again
        except (UnreachableError, AccessError):
            raise  # the markers stay, so the next command with a good token goes on
        except (TowlineError, OSError) as error:
            _complain(bundle, error)
        self._couriers.pop(bundle, None)
        marker.unlink(missing_ok=True)
        return 0

    def _keeps_dag_going(self, status: Status) -> bool:
        """Says whether the bundle is a DAG that has a driver, which brings its outputs home itself."""
        files = dag_files(self._api, self._home, status.bundle) if status.open else None
        return files is not None and keep_driven(self._api, self._home, files, status)

    def _revive(self) -> Login:
        """A broker that crashed is started again. After a clean end we leave, and the next command brings us back."""
        return replace(revive_after_crash(self._home), token=self._api.login.token)


def _finish(courier: Courier, status: Status) -> None:
    try:
        courier.finish(status)
    except (TowlineError, OSError) as error:
        _complain(status.bundle, error)


def _complain(bundle: int, error: Exception) -> None:
    print(time.strftime("%F %T"), one_entry(f"bundle {bundle}: {error}"), flush=True)


def _followed(folder: Path) -> list[int]:
    return sorted(int(path.name) for path in folder.glob("[0-9]*"))


if __name__ == "__main__":
    try:
        _Follower(Path(sys.argv[1]), Path(sys.argv[2]), Login(**json.load(sys.stdin))).run()
    except TowlineError as error:
        sys.exit(f"{time.strftime('%F %T')} {error}")
