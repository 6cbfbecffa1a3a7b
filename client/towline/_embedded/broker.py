"""Run a broker or a worker from a TOWLINE_HOME. As a program, this is the personal broker."""

import getpass
import os
import sys
from collections.abc import Callable
from pathlib import Path

from towline._embedded.personal import ALREADY_RUNNING
from towline._embedded.stores import default_store, remember_store
from towline._embedded.tenancy import TakenError, announce, tenancy
from towline._embedded.windows import refuse_on_windows
from towline._home import private_folder, read_json, write_json
from towline._starting import lasting_imports
from towline_broker.operations.layout import INTERRUPTED
from towline_broker.settings import Ready, Settings
from towline_broker.store.room import Room
from towline_core.errors import TowlineError
from towline_core.logs import LogFormat, log_to_stderr


def run_broker(
    home: Path,
    settings: Settings,
    on_ready: Callable[[Ready], object] = lambda ready: None,
    log_format: LogFormat = LogFormat.TEXT,
) -> None:
    refuse_on_windows("run a broker")
    log_to_stderr(log_format)
    database = settings.database or default_store(home)
    if isinstance(database, Path):
        Room(database.resolve()).spend_if_full()
    with tenancy(private_folder(home), personal=settings.personal) as record:
        # Imported only now, so that one that loses the race to start has not spent a second on it.
        with lasting_imports():
            from towline_broker.server import serve
            from towline_broker.store.files import snapshots_of
            from towline_pilot.zipapp import build_zipapp

        def announce_ready(ready: Ready) -> None:
            write_json(home / "token.json", ready.token)
            remember_store(home, database)
            if isinstance(database, Path):
                Room(database.resolve()).keep_reserve()
            announce(home, record, ready.local_url, ready.pin)
            on_ready(ready)

        if (private_folder(settings.folder) / INTERRUPTED).exists():
            raise TowlineError(f"a restore into {home} was cut short", fix="Repeat `towline restore`.")
        for leftover in snapshots_of(database) if isinstance(database, Path) else ():
            leftover.unlink()
        serve(
            settings,
            owner=_account(),
            saved_token=read_json(home / "token.json"),
            zipapp=build_zipapp,
            on_ready=announce_ready,
        )


def run_worker(home: Path, database: str, redis: str, say: Callable[[str], None], log_format: LogFormat) -> None:
    """It takes no lock, so it may share its home with a broker and with other workers."""
    refuse_on_windows("run a worker")
    log_to_stderr(log_format)
    with lasting_imports():
        from towline_broker.team.worker import work
        from towline_pilot.zipapp import build_zipapp

    work(database, redis, private_folder(private_folder(home) / "broker"), build_zipapp, say)


def _account() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "admin"


def _main(home: Path) -> int:
    idle_exit = float(os.environ.get("TOWLINE_IDLE_EXIT") or Settings.idle_exit)
    try:
        run_broker(home, Settings(home / "broker", personal=True, idle_exit=idle_exit))
    except TakenError:
        return ALREADY_RUNNING
    except (TowlineError, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(_main(Path(sys.argv[1])))
