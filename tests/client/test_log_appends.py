"""A client that dies before its page is acknowledged leaves the next one to deliver the same events again."""

import pytest

from towline._deliver.log_appends import append_once

TEXTS = {1: "first é\n...\n", 2: "same\n...\n", 3: "same\n...\n", 4: "last\n...\n"}


def deliver(log, *events):
    append_once(log.with_name("note"), {str(log): {event: TEXTS[event] for event in events}})


@pytest.fixture
def log(tmp_path):
    return tmp_path / "job.log"


def test_wherever_the_first_client_died_the_second_completes_the_log(log):
    whole = "".join(TEXTS.values()).encode()
    for written in range(len(whole) - len(TEXTS[4]) + 1):
        log.with_name("note").unlink(missing_ok=True)
        log.write_bytes(b"")
        deliver(log, 1, 2, 3)
        log.write_bytes(whole[:written])
        deliver(log, 1, 2, 3, 4)
        assert log.read_bytes() == whole


def test_several_clients_may_die_over_pages_of_different_lengths(log):
    for page in ((1, 2, 3), (1,), (1, 2), (3, 4)):
        deliver(log, *page)
    assert log.read_text() == "".join(TEXTS.values())


def test_a_new_event_is_written_though_it_reads_like_an_earlier_one(log):
    deliver(log, 1, 2)
    deliver(log, 3)
    assert log.read_text() == TEXTS[1] + 2 * TEXTS[2]


def test_another_bundle_may_write_to_the_log_meanwhile(log):
    deliver(log, 1)
    log.write_text(log.read_text() + "other\n...\n")
    deliver(log, 1, 4)
    assert log.read_text() == f"{TEXTS[1]}other\n...\n{TEXTS[4]}"
