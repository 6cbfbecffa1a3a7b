"""Mistakes about data, images and devices are named before any task runs, and so is work that would only wait."""

import pytest

URL = "file:///results"


@pytest.mark.parametrize(
    "lines, words",
    [
        (f"output_destination = {URL}", f"send their files to {URL}, where"),
        (f"output_destination = {URL}\ntransfer_output_files = a", f"send an output to {URL}/a, where"),
        (f'transfer_output_remaps = "a = {URL}/"', f"send an output to {URL}/a, where"),
        (f"output = {URL}/log", f"send an output to {URL}/log, where"),
        (f"output_destination = {URL}/$(Process)\noutput = log", None),
        (f"output_destination = {URL}\ntransfer_output_files = a$(Process)", None),
    ],
)
def test_tasks_that_would_replace_each_others_outputs_at_a_url(towline, lines, words):
    said = towline("submit", "--dry-run", towline.job("true", lines, "queue 2")).stderr
    assert words in said if words else said == ""


def test_a_run_says_why_its_own_pilot_has_no_runtime(towline):
    job = towline.job("true", "container_image = /cvmfs/tools.sif")
    said = towline("run", job, status=2, TOWLINE_RUNTIME="aptainer").stderr
    assert "the local pilot says: the container runtime aptainer cannot be used: TOWLINE_RUNTIME takes only" in said


def test_a_retry_after_a_run_has_ended_says_that_nothing_will_take_it(towline):
    towline("run", towline.job("false"), status=1)
    said = towline("retry", 1).stderr
    assert "1 task cannot start: no pilot is connected" in said and "repeat that command" in said


@pytest.mark.thorough
def test_a_pilot_starts_without_shared_paths_that_it_cannot_read(towline):
    towline.start_broker()
    assert "ignoring TOWLINE_SHARED_PATHS" in towline.start_pilot(TOWLINE_SHARED_PATHS="[/data]").log.read_text()
