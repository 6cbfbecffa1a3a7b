from support.commands import eventually


def test_logs_follows_a_running_task_through_its_attempts_and_shows_each_byte_once(towline):
    towline.start_broker()
    gate = f"{towline.work}/gate$TOWLINE_ATTEMPT"
    script = f"""seq 20000; echo waiting in $TOWLINE_ATTEMPT; until [ -e {gate} ]; do sleep 0.05; done
        echo last; [ $TOWLINE_ATTEMPT = 2 ]"""
    towline("submit", towline.job(script, "max_retries = 1"))
    following = towline.start("logs", "-f", "1.0")
    eventually(lambda: "is queued" in following.log.read_text())
    towline.start_pilot("--cpus", 1)
    for attempt in (1, 2):
        eventually(lambda attempt=attempt: f"waiting in {attempt}" in following.log.read_text())
        towline.write(f"gate{attempt}", "")
    assert following.wait() == 0
    first, second = following.log.read_text().split("[towline: attempt 2]\n")
    numbers = "".join(f"{number}\n" for number in range(1, 20001))
    assert first.count(f"{numbers}waiting in 1\n") == 1
    assert second == f"{numbers}waiting in 2\nlast\n"


def test_purge_frees_the_brokers_files_and_a_failed_run_can_still_be_repeated(towline):
    towline.write("input", "x" * 100_000)
    job = towline.job(f"[ -e {towline.work}/mended ] && wc -c <input >size", "transfer_input_files = input")
    towline("run", job, status=1)
    purged = towline.json("purge")
    assert (purged["purged"], purged["freed"] > 100_000) == ([1], True)
    assert [path for path in towline.home.glob("broker/blobs/**/*") if path.is_file()] == []
    for command in (("retry", 1), ("logs", "1.0"), ("fetch", 1)):
        assert "have been purged" in towline(*command, status=1).stderr
    towline.write("mended", "")
    assert towline.json("run", job)["bundle"] == 1
    assert (towline.work / "size").read_text() == "100000\n"

    towline("submit", towline.job("true", "hold = true"))
    assert "has tasks that are not over" in towline("purge", 2, status=1).stderr
