"""A private, real PostgreSQL server. It listens only on a Unix socket in its own folder, unless it is given a port."""

import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path

import pytest

from support.commands import process_files

# Where Debian keeps the server's programs, which are not on the PATH.
_VERSIONS = Path("/usr/lib/postgresql")
_START_SECONDS = 60
# What CI runs besides SQLite, but for long runs of chance. All else is `thorough`. A pair is two brokers on PostgreSQL.
IN_CI = {
    **dict.fromkeys(("test_store.py", "test_usage.py", "test_retention.py"), "postgresql"),
    **dict.fromkeys(("test_sync.py", "test_gangs.py"), "pair"),
}


def _program(name):
    debians = sorted(_VERSIONS.glob(f"*/bin/{name}"), key=lambda path: float(path.parts[-3]))
    found = debians[-1] if debians else shutil.which(name)
    assert found, "PostgreSQL is not installed; use `make components`"
    return str(found)


class Postgres:
    """Use it with `closing`. With a `port` it also listens on loopback, and there asks for `password`.

    Without `durable` it flushes nothing, and so survives its own kill but not the machine's.
    """

    def __init__(self, *, port=None, password="secret", durable=False):
        # A socket's path must be short, and the server refuses to run as root.
        self.folder = Path(tempfile.mkdtemp(prefix="postgres-", dir="/tmp"))
        self.port = port or 5432
        self._identity = {}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self._identity = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
        self._settings = {
            "listen_addresses": "127.0.0.1" if port else "",
            "port": self.port,
            "unix_socket_directories": self.folder,
            "shared_buffers": "128MB" if durable else "16MB",
            "dynamic_shared_memory_type": "mmap",  # a kill then leaves nothing in /dev/shm
            "fsync": durable,
        }
        self._names = (f"store{number}" for number in itertools.count(1))
        self._process = self._template = None
        try:
            options = ["-Utowline", "-EUTF8", "--no-locale", "--no-sync", "--auth-local=trust", "--auth-host=md5"]
            assert self._spawn("initdb", *options, "--pwfile", self._write(password)).wait() == 0, self.log
            self.start()
        except BaseException:
            self.close()
            raise

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def url(self, name):
        return f"postgresql://towline@/{name}?host={self.folder}&port={self.port}"

    def new_database(self, *, empty=False):
        """Gives its URL. Unless it is to be `empty`, it is a copy of one that has the schema and no rows."""
        from towline_broker.store.engine import open_store

        if not (empty or self._template):
            open_store(url := self.new_database(empty=True)).close()
            self._template = name_of(url)
        name = next(self._names)
        execute(self.url("postgres"), f"CREATE DATABASE {name} TEMPLATE {'template0' if empty else self._template}")
        return self.url(name)

    def drop_database(self, url):
        execute(self.url("postgres"), f"DROP DATABASE {name_of(url)} WITH (FORCE)")

    def start(self):
        import psycopg

        self._process = self._spawn("postgres", *(f"--{name}={value}" for name, value in self._settings.items()))
        deadline = time.monotonic() + _START_SECONDS
        while True:
            with suppress(psycopg.OperationalError):
                return execute(self.url("postgres"), "SELECT 1")
            assert self._process.poll() is None and time.monotonic() < deadline, self.log
            time.sleep(0.03)

    def stop(self):
        """As a service's restart does: it ends its sessions, and writes a checkpoint."""
        self._end(signal.SIGINT)

    def kill(self):
        """All of its processes end at once and write nothing, so the next start must recover from the log."""
        self._end(signal.SIGQUIT)

    @contextmanager
    def frozen(self):
        """As a paused machine's, except that the kernel still answers."""
        pid = self._process.pid
        os.kill(pid, signal.SIGSTOP)
        stats = [(path, _parent(path)) for path in process_files("stat")]
        children = [int(path.parent.name) for path, parent in stats if parent == pid]
        try:
            for child in children:
                os.kill(child, signal.SIGSTOP)
            yield
        finally:
            for each in (*children, pid):
                os.kill(each, signal.SIGCONT)

    def close(self):
        self.kill()
        shutil.rmtree(self.folder)

    def _end(self, number):
        if self._process:
            self._process.send_signal(number)
            self._process.wait()

    def _write(self, password):
        path = self.folder / "password"
        path.write_text(password)
        path.chmod(0o644)
        return path

    def _spawn(self, program, *arguments):
        with (self.folder / "log").open("a") as log:
            command = [_program(program), "-D", self.folder / "data", *arguments]
            return subprocess.Popen(command, stdout=log, stderr=log, cwd=self.folder, env={}, **self._identity)


def _parent(stat):
    with suppress(OSError):
        return int(stat.read_text().rpartition(")")[2].split()[1])
    return None


def name_of(url):
    return url.partition("?")[0].rpartition("/")[2]


def execute(url, statement, *values):
    """In a session of its own. Gives the rows, if it has any."""
    import psycopg

    with closing(psycopg.connect(url, autocommit=True)) as connection:
        cursor = connection.execute(statement, values or None)
        return cursor.fetchall() if cursor.description else None


@cache
def shared_server():
    """One for all the tests of a process, which must leave it running."""
    return Postgres()


def pytest_sessionfinish():
    if shared_server.cache_info().currsize:
        shared_server().close()


def pytest_generate_tests(metafunc):
    in_ci = "seed" not in metafunc.fixturenames and IN_CI.get(metafunc.definition.path.name)
    for fixture in {"store_url", "module_store_url"} & set(metafunc.fixturenames):
        kinds = ["sqlite"]
        for kind in ("postgresql", "pair") if "pool" in metafunc.fixturenames else ("postgresql",):
            marks = [pytest.mark.components, *([] if kind == in_ci else [pytest.mark.thorough])]
            kinds.append(pytest.param(kind, marks=marks))
        metafunc.parametrize(fixture, kinds, indirect=True, scope="module" if "module" in fixture else None)


@contextmanager
def database(kind="postgresql"):
    """Gives the URL of a new one that has the schema, or None for SQLite."""
    url = None if kind == "sqlite" else shared_server().new_database()
    yield url
    if url:
        shared_server().drop_database(url)


@pytest.fixture
def store_url(request):
    """The test runs on SQLite, where this is None, and again on PostgreSQL."""
    with database(request.param) as url:
        yield url


@pytest.fixture(scope="module")
def module_store_url(request):
    with database(request.param) as url:
        yield url


@pytest.fixture
def postgres():
    return shared_server()


@pytest.fixture
def postgres_url():
    with database() as url:
        yield url
