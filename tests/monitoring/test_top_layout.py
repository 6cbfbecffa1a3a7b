"""What `top` draws, on screens of every size."""

import pytest

from towline.cli.top.drawing import draw

NASTY = "[red]\x1b[2J\n\u202e漢字" * 9


def picture(sites, bundles):
    site = {"state": "active", "allocations": {"running": 2}, "last_error": None, "cpus": 64, "busy_cpus": 32}
    bundle = {"name": NASTY, "owner": "alice", "count": 10**6, "states": {"done": 500_000, "queued": 500_000}}
    bundle |= {"nodes": None, "ended": False, "paused": False, "time_left": 5400.0, "why": NASTY}
    broken = {**site, "name": "zed", "state": "failing", "last_error": NASTY, "cpus": 0, "busy_cpus": 0}
    return {
        "pilots": 2,
        "states": {"queued": 500_000},
        "rate": 2.0,
        "older_tasks": 7,
        "sites": [*({**site, "name": f"site{number}"} for number in range(sites)), broken],
        "bundles": [{**bundle, "bundle": number} for number in range(bundles, 0, -1)],
    }


@pytest.mark.parametrize("width", [1, 30, 80, 200])
def test_it_fits_and_others_text_is_inert(width):
    for height in (0, 1, 5, 9, 24):
        lines = draw(picture(9, 12), width, height)
        assert len(lines) <= height and all(line.cell_len <= width and line.plain.isprintable() for line in lines)


def test_a_small_screen_keeps_what_matters_and_counts_the_rest():
    lines = [" ".join(line.plain.split()) for line in draw(picture(9, 12), 45, 23)]
    assert lines[3:5] == ["SITE CORES STATE", "zed 0/0 failing"]
    assert "12 500,000/1,000,000 500,000 queued" in lines
    assert [line for line in lines if line.startswith("and")] == ["and 8 more sites", "and 7 more bundles"]
    assert lines[-1].startswith("Older bundles have 7 tasks to do.")


def test_a_wide_one_adds_names_bars_and_times():
    text = "\n".join(line.plain for line in draw(picture(1, 1), 200))
    assert all(each in text for each in ("[######      ]", "1h30m", "alice", r"[red]\x1b[2J", "120 a minute lately"))
