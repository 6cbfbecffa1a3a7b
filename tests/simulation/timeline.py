"""Simulated time, and the processes that live in it. One seed decides everything."""

import asyncio
import hashlib
import heapq
import itertools
import random
from collections import Counter

import greenlet


class ViolationError(Exception):
    """An invariant does not hold."""


class Timeline:
    def __init__(self, seed):
        self.now = 0.0
        self.chance = random.Random(seed)
        self.trace = []
        self.counts = Counter()
        self.digest = hashlib.sha256()
        self.violation = None
        self.processes = []
        self.outside = self.current = Process(self, "world")
        self._events = []
        self._order = itertools.count()

    def at(self, when, process, call):
        heapq.heappush(self._events, (when, next(self._order), process, call))

    def run_until(self, is_over):
        while not (self.violation or is_over()):
            self.now, _, self.current, call = heapq.heappop(self._events)
            self.current.dispatch(call)
        if self.violation:
            raise ViolationError(self.violation)

    def note(self, who, text):
        line = f"{self.now:8.3f}  {who:<8} {text}"
        self.trace.append(line)
        self.digest.update(line.encode())

    def count(self, what, who, detail=""):
        self.counts[what] += 1
        self.note(who, f"** {what} {detail}")

    def fail(self, why):
        """It does not raise, since the code under test might catch that."""
        self.note("ORACLE", why)
        self.violation = self.violation or why

    def happens(self, probability):
        return probability > 0 and self.chance.random() < probability


class Process:
    """It has clocks of its own, and blocking threads that take turns."""

    def __init__(self, timeline, name):
        self.timeline, self.name = timeline, name
        self.is_alive = True
        self.skew = 1_700_000_000.0
        self._uptime = timeline.chance.uniform(100, 10_000)
        self._thaws_at = 0.0
        self._threads = []
        timeline.processes.append(self)

    def monotonic(self):
        return self._uptime + self.timeline.now

    def wall_time(self):
        return self.skew + self.timeline.now

    @property
    def is_frozen(self):
        return self.timeline.now < self._thaws_at

    def soon(self, call, delay=0.0):
        self.timeline.at(self.timeline.now + delay, self, call)

    def after(self, seconds, call):
        """By its own monotonic clock, which stands still while its machine sleeps."""
        uptime = self._uptime
        self.soon(lambda: call() if self._uptime == uptime else self.after(uptime - self._uptime, call), seconds)

    def dispatch(self, call):
        if self.is_frozen:
            self.timeline.at(self._thaws_at, self, call)
        elif self.is_alive:
            call()

    def freeze(self, seconds, *, asleep=False):
        self._thaws_at = self.timeline.now + seconds
        self._uptime -= seconds * asleep

    def end(self):
        self.is_alive = False

    def spawn(self, work):
        thread = greenlet.greenlet(work)
        self._threads.append(thread)
        self.soon(thread.switch)

    def wait(self, arrange):
        """Block this thread until the function that is passed to `arrange` is first called, and give its argument."""
        thread, pending = greenlet.getcurrent(), [True]
        arrange(lambda value=None: pending and pending.pop() and thread.switch(value))
        return thread.parent.switch()

    def sleep(self, seconds):
        self.wait(lambda resume: self.after(seconds, resume))

    def dispose(self):
        for thread in filter(None, self._threads):
            thread.throw()


class Loop(asyncio.AbstractEventLoop):
    """As much of an event loop as asyncio's tasks, events and time-outs need."""

    def __init__(self, process):
        self._process = process
        self._tasks = {}

    def time(self):
        return self._process.monotonic()

    def call_soon(self, callback, *args, context=None):
        handle = _Handle(callback, args, context)
        self._process.soon(handle)
        return handle

    call_soon_threadsafe = call_soon

    def call_later(self, delay, callback, *args, context=None):
        handle = _Handle(callback, args, context)
        self._process.after(max(0.0, delay), handle)
        return handle

    def call_at(self, when, callback, *args, context=None):
        return self.call_later(when - self.time(), callback, *args, context=context)

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, **options):
        task = asyncio.Task(coroutine, loop=self, **options)
        self._tasks[task] = coroutine
        task.add_done_callback(self._tasks.pop)
        return task

    def start(self, coroutine):
        """Nobody awaits it, so whatever it raises ends the simulation."""
        self.create_task(coroutine).add_done_callback(asyncio.Task.result)

    def run_in_executor(self, executor, call, *args):
        future = self.create_future()
        self.call_later(self._process.timeline.chance.uniform(0, 0.05), lambda: future.set_result(call(*args)))
        return future

    def get_debug(self):
        return False

    def is_closed(self):
        return False

    def call_exception_handler(self, context):
        """asyncio reports the tasks and futures that a killed process leaves behind."""

    def close(self):
        for coroutine in self._tasks.values():
            coroutine.close()


class _Handle:
    def __init__(self, callback, args, context):
        self._call = (context.run, callback, *args) if context else (callback, *args)

    def cancel(self):
        self._call = None

    def __call__(self):
        if self._call:
            self._call[0](*self._call[1:])
