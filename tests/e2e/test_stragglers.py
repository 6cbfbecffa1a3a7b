"""A real straggler is overtaken on another pilot."""

from support.commands import eventually, is_alive, lines_of

SCRIPT = """if [ $TOWLINE_TASK = 0 ] && [ $TOWLINE_ATTEMPT = 1 ]; then echo $$ >{folder}/pid; exec sleep 500; fi
    echo "attempt $TOWLINE_ATTEMPT"; head -c 100000 /dev/zero >made.$TOWLINE_TASK; cmp large {folder}/work/large"""


def test_the_duplicate_brings_the_outputs_and_the_original_is_killed(towline, tmp_path):
    towline.start_broker()
    towline.write("large", "x" * 100_000)
    settings = "duplicate_stragglers = true\noutput = out.$(Process)\ntransfer_input_files = large"
    towline.job(SCRIPT.format(folder=tmp_path), settings, "queue 2")
    towline("submit", "job.sub")
    towline.start_pilot("--cpus=1")
    (pid,) = eventually(lambda: lines_of(tmp_path / "pid"))
    towline.start_pilot("--cpus=1")
    towline("wait", "1")
    assert lines_of(towline.work / "out.0") == ["attempt 2"]
    assert (towline.work / "made.0").stat().st_size == 100_000
    eventually(lambda: not is_alive(int(pid)))
    assert "took over as attempt 2" in towline("tasks", "1").stdout
    assert "Attempt 1 was duplicated, since it had run for" in towline("attempts", "1.0").stdout
