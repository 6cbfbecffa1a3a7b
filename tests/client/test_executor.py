"""`Client.executor()`, on a real broker and pilot. Functions are local to each test, so that they travel by value."""

import asyncio
import ctypes
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Executor, Future, as_completed, wait
from functools import partial

import pytest

import towline as api
from support.commands import eventually, is_alive, lines_of


@pytest.fixture(scope="module")
def client():
    with api.local(cpus=2) as client:
        yield client


@pytest.fixture
def executor(client):
    with client.executor() as executor:
        yield executor


@pytest.fixture
def gate(tmp_path):
    """A function that waits for `gate.open()`, unless it is told to pass."""
    opened, entered = str(tmp_path / "open"), tmp_path / "entered"

    def gate(value=None, waits=True):
        if waits:
            with open(entered, "a") as file:
                print(os.getpid(), file=file)
            while not os.path.exists(opened):
                time.sleep(0.02)
        return value

    gate.open, gate.entered = (tmp_path / "open").touch, entered
    yield gate
    gate.open()


def test_submit_map_callbacks_and_shutdown(executor):
    offset, seen = 10, []
    future = executor.submit(lambda x, fn: x + fn + offset, 1, fn=2)
    future.add_done_callback(seen.append)
    assert isinstance(executor, Executor) and isinstance(future, Future)
    assert list(executor.map(pow, range(2000), [2] * 3000, chunksize=7)) == [x * x for x in range(2000)]
    assert (future.result(), future.cancel(), future.running()) == (13, False, False)
    with pytest.raises(ValueError, match="chunksize"):
        executor.map(abs, [1], chunksize=0)
    with pytest.raises(ZeroDivisionError):
        list(executor.map(lambda x: 1 / x, [1, 0]))
    assert isinstance(executor.submit(abs, threading.Lock()).exception(), TypeError)
    executor.shutdown()
    assert seen == [future]
    for late in (lambda: executor.submit(abs, 1), lambda: executor.map(abs, [1])):
        with pytest.raises(RuntimeError, match="after shutdown"):
            late()


def test_a_future_can_be_cancelled_until_it_starts(executor, gate, tmp_path):
    assert sum(executor.map(abs, range(300)))  # so that the pilot is stocked ahead
    busy = [executor.submit(gate, number) for number in range(2)]
    eventually(lambda: all(future.running() for future in busy))
    queued = [executor.submit(os.mkdir, tmp_path / str(number)) for number in range(6)]
    with pytest.raises(TimeoutError):
        next(executor.map(os.mkdir, [tmp_path / "7"], timeout=0.2))
    assert [queued[0].running(), queued[0].cancel(), busy[0].cancel()] == [False, True, False]
    assert wait([*busy, queued[0]], return_when=FIRST_COMPLETED).done == {queued[0]}
    executor.shutdown(wait=False, cancel_futures=True)
    gate.open()
    executor.shutdown()
    assert sorted(future.result() for future in as_completed(busy)) == [0, 1]
    with pytest.raises(CancelledError):
        queued[-1].result()
    assert not list(tmp_path.glob("[0-9]"))


def test_a_slow_call_holds_up_no_other_of_its_batch(executor, gate):
    executor.submit(gate, 0, False).result()
    futures = [executor.submit(gate, number, number == 700) for number in range(1000)]
    slow = futures.pop(700)
    assert [future.result(200) for future in futures] == [number for number in range(1000) if number != 700]
    gate.open()
    assert slow.result() == 700 and len(lines_of(gate.entered)) == 1


def test_exceptions_keep_their_type_and_traceback(executor):
    class OddError(KeyError):
        def __init__(self, one, other):
            super().__init__(f"{one} and {other}")
            self.one, self.lock = one, threading.Lock()

    def fail():
        raise OddError(1, 2)

    error = executor.submit(fail).exception()
    assert (type(error), error.args, error.one) == (OddError, ("1 and 2",), 1)
    assert "in fail\n    raise OddError(1, 2)" in str(error.__cause__)
    assert executor.submit(sys.exit, 3).exception().code == 3
    assert "cannot be pickled" in executor.submit(lambda: threading.Lock()).exception().__notes__[0]


def test_a_crash_fails_only_its_own_call(client, tmp_path):
    def call(number):
        os.mkdir(tmp_path / str(number))  # which fails if it is made twice
        if number == 300:
            ctypes.string_at(0)
        if number == 400:
            os._exit(0)
        if number == 500:
            hoard = b"x" * (400 << 20)
            time.sleep(len(hoard))
        return number

    with client.executor(memory="100MB") as executor:
        futures = [executor.submit(call, number) for number in range(600)]
    errors = {number: future.exception() for number, future in enumerate(futures) if future.exception()}
    assert {number: type(error) for number, error in errors.items()} == dict.fromkeys((300, 400, 500), api.WorkerError)
    assert "SIGSEGV" in str(errors[300]) and "exit code 0" in str(errors[400]) and "memory=" in str(errors[500])


def test_workers_stay_warm_print_and_leave_no_process(client, capsys):
    def call():
        print("out", end="")
        print("err", file=sys.stderr)
        return os.getpid(), subprocess.Popen(["sleep", "300"], start_new_session=True).pid, os.environ["FROM_SETUP"]

    with client.executor(setup="export FROM_SETUP=yes", python=sys.executable) as executor:
        first, second = executor.submit(call).result(), executor.submit(call).result()
    assert first[::2] == second[::2] == (first[0], "yes")
    assert capsys.readouterr() == ("outout", "err\nerr\n")
    assert client.submit(["/bin/true"], cpus=2).wait().ok
    eventually(lambda: not any(map(is_alive, {*first[:2], *second[:2]})))


def test_large_arguments_travel_once_and_as_they_were(executor):
    def call(data, tail):
        return data[:1] + tail, [name for name in os.listdir() if os.path.getsize(name) == size_of_pickle]

    data = bytearray(b"a" * 1_000_000)
    size_of_pickle = len(pickle.dumps(data, 5))
    futures = [executor.submit(call, data, tail=b"%d" % number) for number in range(5)]
    data[0] = ord("b")
    changed = executor.submit(call, data=data, tail=b"x" * 100_000)
    assert [future.result()[0] for future in futures] == [b"a%d" % number for number in range(5)]
    assert len({name for future in futures for name in future.result()[1]}) == 1
    assert changed.result()[0] == b"b" + b"x" * 100_000


def test_each_call_sees_its_function_and_its_object_as_they_were_when_submitted(executor):
    class Model:
        def step(self, by):
            self.total += by
            return self.total

        __call__ = step

    def helper():
        return setting

    def indirect():
        return helper()

    model, futures = Model(), []
    for setting in range(3):
        model.total = setting
        futures += [executor.submit(indirect), executor.submit(model.step, 0), executor.submit(model, 0)]
    assert [future.result() for future in futures] == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    for function in (model.step, partial(Model.step, model)):
        assert list(executor.map(function, [1] * 6)) == [3] * 6


def test_asyncio_and_dask(executor):
    import dask
    import dask.bag

    async def gather():
        loop = asyncio.get_running_loop()
        return await asyncio.gather(*(loop.run_in_executor(executor, pow, base, 2) for base in range(4)))

    assert asyncio.run(gather()) == [0, 1, 4, 9]
    squares = dask.bag.from_sequence(range(100), npartitions=5).map(lambda x: x * x).sum()
    total, pid = dask.compute(squares, dask.delayed(os.getpid)(), scheduler=executor)
    assert total == 328350 and pid != os.getpid()


def test_calls_that_nothing_can_run_fail(client):
    with client.executor(python="/no/python") as lost, client.executor(cpus=64) as wide:
        futures = lost.submit(abs, 1), wide.submit(abs, 1)
    with pytest.raises(api.WorkerError, match="/no/python"):
        futures[0].result()
    with pytest.raises(BrokenExecutor, match="nothing can run"):
        futures[1].result()


@pytest.mark.components
def test_N8_a_python_mismatch_is_caught_before_unpickling(client, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    old = shutil.which("python3.9")
    assert old, "python3.9 is missing"
    ours = r"{}\.{}\.{}".format(*sys.version_info)
    with client.executor(python=old) as executor, pytest.raises(api.WorkerError, match=rf"{ours}, but .* 3\.9\."):
        executor.submit(repr, Trap()).result()
    assert not (tmp_path / "unpickled").exists()


SCRIPT = """
import os, sys, towline, helper

def call(x):
    import lazy
    return helper.double(x) + lazy.ONE

executor = towline.Client().executor(python=sys.argv[1], env={"PYTHONPATH": ""})
executor.submit(call, 20).add_done_callback(lambda future: print("got", future.result()))
"""


def test_a_script_a_bare_python_a_restart_and_a_lost_pilot(towline, gate, monkeypatch):
    broker, pilot = towline.start_broker(), towline.start_pilot("--cpus", 1)
    monkeypatch.setenv("TOWLINE_HOME", str(towline.home))
    with api.Client() as client, client.executor() as executor:
        futures = [executor.submit(gate, number) for number in range(3)]
        eventually(lambda: lines_of(gate.entered))
        port = towline.broker["url"].rpartition(":")[2]
        broker.kill()
        broker.wait()
        futures.append(executor.submit(gate, 3))
        towline.start_broker("--port", port)
        pilot.send_signal(signal.SIGKILL)
        eventually(lambda: not is_alive(lines_of(gate.entered)[0]))
        gate.open()
        towline.start_pilot("--cpus", 1)
    assert [future.result() for future in futures] == [0, 1, 2, 3]

    towline.write("helper.py", "def double(x): return 2 * x")
    towline.write("lazy.py", "ONE = 1")
    towline.write("main.py", SCRIPT)
    towline.write("bare", f'#!/bin/sh\nexec {sys.executable} -I -S "$@"\n')
    os.chmod(towline.work / "bare", 0o755)
    argv = [sys.executable, "main.py", towline.work / "bare"]
    ended = subprocess.run(argv, cwd=towline.work, env=towline.env, capture_output=True, text=True, timeout=200)
    assert (ended.stdout, ended.stderr) == ("got 41\n", "")
