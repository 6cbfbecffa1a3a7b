"""Workflows in Python, on a real local pool: outputs as inputs, results, awaiting, and notebooks."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest
from jupyter_client.manager import KernelManager

import towline

pytestmark = pytest.mark.filterwarnings("ignore:different files came back")


def sh(script):
    return ["sh", "-c", script]


def only(bundle):
    (result,) = bundle.results()
    return result


def test_outputs_are_scattered_paired_and_gathered_without_coming_home(here):
    split = here.submit(sh("for n in 0 1 2; do seq $((n * 9999 + 1)) > part$n; done"))
    count = here.submit(
        sh("ls; mkdir d; cp part$(Process) d/lines; wc -l < d/lines > n$(Process)"),
        count=3,
        inputs=[split.outputs("part$(Process)")],
        outputs=["d", "n$(Process)"],
        stdout="logs/seen",
    )
    last = here.submit(sh("cat in/seen; tail -1 in/d/lines"), inputs=[count.each().outputs(into="in")])
    merge = here.submit(
        sh("cat n?; cat all/*/d/lines | wc -l"),
        inputs=[count.outputs("n0", "n1", "n2"), count.outputs(into="all", numbered=True)],
    )
    assert only(merge).stdout.split() == ["1", "10000", "19999", "30000"]
    printed = {result.index: result.stdout.split() for result in last.results()}
    assert printed == {0: ["part0", "1"], 1: ["part1", "10000"], 2: ["part2", "19999"]}
    assert list(Path().iterdir()) == []


def test_outputs_that_clash_or_are_absent_fail_the_task_and_say_so(here):
    parent = here.submit(sh("echo $(Process) > out"), count=2)
    clash, absent = (here.submit(["true"], inputs=parent.outputs(*names)) for names in ((), ("other",)))
    assert f"out would come from both task {parent.number}.0 and task {parent.number}.1" in only(clash).reason
    assert f"other is not among the outputs of bundle {parent.number}" in only(absent).reason


def test_results_come_as_tasks_end_with_all_that_they_left(here, tmp_path):
    script = f"[ $(n) = 1 ] || until [ -e {tmp_path}/go ]; do sleep 0.02; done; seq 20000 | tee f$(n); echo no >&2"
    bundle = here.submit(sh(f"{script}; exit $(n)"), items=({"n": n} for n in range(2)))
    results = bundle.results()
    failed = next(results)
    assert (failed.index, failed.item, failed.ok, failed.exit_code) == (1, {"n": 1}, False, 1)
    assert (failed.reason, failed.stderr, failed.files, failed.attempts) == ("exit code 1", "no\n", ["f1"], 1)
    assert failed.stdout == failed.read("f1").decode() == Path("f1").read_text()
    assert failed.runtime > 0 and failed.cpu_time >= 0
    with pytest.raises(towline.NotFoundError, match="no file f2"):
        failed.read("f2")
    with pytest.raises(TimeoutError):
        list(bundle.results(timeout=0))
    bundle.retry(1)
    assert next(results).attempts == 2
    Path("go").touch()
    assert [result.index for result in results] == [0]


def test_bundles_are_awaited_while_the_loop_goes_on(here, tmp_path):
    async def main():
        gated = here.submit(sh(f"until [ -e {tmp_path}/go ]; do sleep 0.02; done"))
        echo = here.submit(["echo", "$(item)"], items=["a", "b"], after=gated)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(gated, 0.05)
        results = echo.results()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(results), 0.05)
        asyncio.get_running_loop().call_later(0.05, Path("go").touch)
        assert all(status.ok for status in await asyncio.gather(gated, echo))
        assert echo.wait().ok
        return sorted([result.stdout async for result in results])

    assert asyncio.run(main()) == ["a\n", "b\n"]


def test_another_process_with_no_main_guard_finds_the_results(here):
    bundle, login = here.submit(["echo", "$(item)"], items=["hello"]), here._api.login
    Path("script.py").write_text(
        "import sys, towline\n"
        f"for result in towline.Client({login.url!r}, input()).bundle({bundle.number}).results(progress=True):\n"
        "    print(result, result.item, result.stdout)\n"
    )
    ran = subprocess.run([sys.executable, "script.py"], input=login.token, capture_output=True, text=True, check=True)
    assert ran.stdout == f"<Result {bundle.number}.0: done> None hello\n\n"
    assert ran.stderr.endswith("1 task: 1 done\n")


def test_a_real_notebook_kernel_shows_live_progress_and_awaits(here, tmp_path, monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    cell = f"""
import pathlib, towline
pool = towline.Client({here._api.login.url!r}, {here._api.login.token!r})
bundle = pool.submit(["sh", "-c", "until [ -e {tmp_path}/go ]; do sleep 0.02; done"], name="<b>")
bundle.wait(progress=True, on_progress=lambda status: pathlib.Path("go").touch())
assert (await bundle).ok
bundle
"""
    # Over TCP, another process could take one of its five ports while it starts.
    manager = KernelManager(transport="ipc", ip="kernel")
    manager.start_kernel()
    kernel, messages = manager.client(), []
    try:
        kernel.start_channels()
        kernel.wait_for_ready(timeout=120)
        reply = kernel.execute_interactive(cell, output_hook=messages.append, timeout=120)
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)
    assert reply["content"]["status"] == "ok", reply["content"]
    shown = {each["msg_type"]: each["content"]["data"]["text/html"] for each in messages if "data" in each["content"]}
    assert "1 done" not in shown["display_data"]
    assert "(&lt;b&gt;), 1 task: 1 done" in shown["update_display_data"] == shown["execute_result"]
