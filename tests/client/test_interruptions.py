"""Ctrl-C in a step that must end whole."""

import signal

import pytest

from towline.cli.interruptions import uninterrupted


@pytest.mark.parametrize(("signals", "has_ended"), [(1, True), (2, False)])
def test_the_first_signal_waits_for_the_step_and_the_second_does_not(request, signals, has_ended):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    ended = False
    with pytest.raises(KeyboardInterrupt), uninterrupted():
        for _ in range(signals):
            signal.raise_signal(signal.SIGINT)
        ended = True
    assert (ended, signal.getsignal(signal.SIGINT)) == (has_ended, signal.default_int_handler)
