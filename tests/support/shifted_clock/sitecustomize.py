"""With this folder on PYTHONPATH, the time of day is off by as many seconds as the file CLOCK_SHIFT holds just then."""

import os
import time

_true_time_ns = time.time_ns


def _time_ns():
    with open(os.environ["CLOCK_SHIFT"]) as file:
        return _true_time_ns() + int(file.read()) * 10**9


time.time_ns = _time_ns
time.time = lambda: _time_ns() / 1e9
