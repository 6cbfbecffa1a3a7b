"""Read what `/metrics` says."""

import subprocess


def samples_of(text):
    """By series, without its `towline_`."""
    pairs = (line.rpartition(" ") for line in text.splitlines() if not line.startswith("#"))
    return {series.removeprefix("towline_"): float(value) for series, _, value in pairs}


def promtool(*args, stdin=""):
    done = subprocess.run(["promtool", *args], input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
