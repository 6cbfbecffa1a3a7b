"""Real `towline broker` processes, with their own defaults, and what they use of the machine. Linux only."""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import sqlalchemy as sa

import towline
from towline._api import Api
from towline._login import Login
from towline_broker.capacity import widen_limits
from towline_broker.certificate import own_certificate

# What a login shell usually allows. A broker must raise it by itself.
_USUAL_OPEN_FILES = 1024


class Brokers:
    def __init__(self, folder: Path, count: int, options: list[str], database: str | None, tls: bool) -> None:
        self.certificate = own_certificate(folder / "certificate.pem", "localhost").path if tls else None
        self.ports = _free_ports(count)
        self._homes = [folder / f"broker{number}" for number in range(count)]
        self._database, self._log = database, folder / "brokers.log"
        self._options = [*options, *(["--db", database, "--blobs", str(folder / "blobs")] if database else [])]
        self._options += ["--cert", str(self.certificate)] if tls else []
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self._cpu_of_the_dead = self._peak_of_the_dead = 0.0

    @property
    def login(self) -> Login:
        return Login(**json.loads((self._homes[0] / "login.json").read_text()))

    def start(self, number: int) -> None:
        """Returns once it has opened its store and its port."""
        port, limit = self.ports[number], f'ulimit -Sn {_USUAL_OPEN_FILES}; exec "$@"'
        command = ["sh", "-c", limit, "sh", sys.executable, "-m", "towline", "broker", "--port", str(port)]
        environment = {**os.environ, "TOWLINE_HOME": str(self._homes[number])}
        with self._log.open("ab") as log:
            process = subprocess.Popen([*command, *self._options], env=environment, stdout=subprocess.PIPE, stderr=log)
        self._processes[number] = process
        assert process.stdout
        if not process.stdout.readline():
            raise SystemExit(f"the broker did not start: {self._log.read_text()[-2000:]}")

    def kill(self, number: int) -> None:
        process = self._processes[number]
        used, peak = _cpu_seconds(process.pid), _peak_bytes(process.pid)
        del self._processes[number]
        self._cpu_of_the_dead += used
        self._peak_of_the_dead = max(self._peak_of_the_dead, peak)
        process.kill()
        process.communicate()

    def stop(self) -> None:
        for process in self._processes.values():
            process.kill()
            process.communicate()

    def tracebacks(self) -> list[str]:
        return re.findall(r"Traceback .*\n(?: .*\n)+.*", self._log.read_text())

    def client(self) -> towline.Client:
        login = self.login
        return towline.Client(login.url, login.token, pin=login.pin)

    def pilot_tokens(self, count: int) -> list[str]:
        with closing(Api(self.login)) as api, ThreadPoolExecutor(8) as threads:
            return list(threads.map(lambda _: api.call("POST", "pilot-tokens", {}), range(count)))

    def cpu_seconds(self) -> float:
        return self._cpu_of_the_dead + sum(_cpu_seconds(process.pid) for process in list(self._processes.values()))

    def peak_bytes(self) -> float:
        """Of the largest process."""
        return max(self._peak_of_the_dead, *(_peak_bytes(process.pid) for process in self._processes.values()))

    def disk_bytes(self) -> int:
        """Of the SQLite store, without its log, which is reused."""
        return self.ask_store("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")

    def ask_store(self, query: str) -> int:
        url = self._database or f"sqlite:///{self._homes[0]}/broker/towline.db"
        engine = sa.create_engine(re.sub("^postgres(ql)?:", "postgresql+psycopg:", url), poolclass=sa.NullPool)
        with engine.connect() as connection:
            return int(connection.scalar(sa.text(query)) or 0)


@contextmanager
def running_brokers(
    count: int = 1, *, options: tuple[str, ...] = (), database: str | None = None, tls: bool = False
) -> Iterator[Brokers]:
    widen_limits()  # this process has the other end of each connection
    warnings.filterwarnings("ignore", "nothing can run")  # the tasks come before the pilots
    with tempfile.TemporaryDirectory(prefix="towline-load-") as folder:
        os.environ["TOWLINE_HOME"] = f"{folder}/client"
        brokers = Brokers(Path(folder), count, list(options), database, tls)
        try:
            for number in range(count):
                brokers.start(number)
            yield brokers
            if failures := brokers.tracebacks():
                raise SystemExit(f"the brokers logged {len(failures):,} failures. The first:\n{failures[0]}")
        finally:
            brokers.stop()


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def _cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _peak_bytes(pid: int) -> int:
    return 1024 * int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0])
