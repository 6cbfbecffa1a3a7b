import gzip
from pathlib import Path

import pytest

from support.scenarios import SITE, bundle, written
from towline_broker.simulator.comparison import try_seed
from towline_broker.simulator.scenario_file import bundled, find_scenario, read_scenario
from towline_broker.simulator.swf import read_trace
from towline_core.errors import InputError

SAMPLE = Path(__file__).with_name("sample.swf")
GOOD = SITE + bundle()


@pytest.mark.parametrize("name", bundled())
def test_each_bundled_scenario_is_found_by_its_name(name):
    assert find_scenario(name).description


def test_a_scenario_may_name_a_real_site_file(tmp_path):
    (tmp_path / "mlp.toml").write_text(
        'name = "mlp"\nkind = "slurm"\nssh = "a@b"\n[[shapes]]\ncpus = 8\nwalltime = "2h"'
    )
    text = '[[sites]]\nfile = "mlp.toml"\nreally = { queue_wait = ["1m", "3m"] }\n' + bundle()
    [site] = read_scenario(written(tmp_path, text)).sites
    assert (site.spec.name, site.capacity("cpus"), site.really.queue_wait.mean) == ("mlp", 80, 120)


@pytest.mark.parametrize(
    "right, wrong, line, said",
    [
        ("queue_wait", "queue_wiat", 10, "Did you mean queue_wait?"),
        ('"5m"', "5", 10, "has no unit"),
        ('"5m"', '["9m", "1m"]', 10, "the lowest and then the highest"),
        ('"5m"', '{ mean = "5m" }', 10, "has no deviation"),
        ("[sites.really]", "", 10, "Move it below a [sites.really] line"),
        ("cpus = 1,", "cpus = 0,", 7, "cpus must be"),
        ('"slurm"', '"slrum"', 4, "Did you mean slurm?"),
        ("[[bundles]]", "[bundles]", 12, "Start each with the line [[bundles]]"),
        ("[[bundles]]\n", '[[bundles]]\noptimize = "carbon"', 13, "needs a deadline"),
        ("[[bundles]]\n", "[[bundles]]\nshare = 1", 12, "need a duration and a utilisation"),
        ("count = 4", "cpus = 4", 14, "fit no site's shape"),
        ('queue_wait = "5m"', 'recorded = "none.csv"', 10, "there is no file"),
        ('queue_wait = "5m"', "solar = 100", 9, "no grid"),
        ("\n[[sites]]", 'policies = ["towlin"]\n[[sites]]', 1, "Did you mean towline?"),
        ("\n[[sites]]", "utilisation = 60\n[[sites]]", 1, "utilisation = 0.6"),
        ('name = "a"', "name = a", 3, 'Write name = "a"'),
    ],
)
def test_a_mistake_in_a_scenario_is_told_with_its_line(tmp_path, right, wrong, line, said):
    with pytest.raises(InputError) as caught:
        read_scenario(written(tmp_path, GOOD.replace(right, wrong)))
    assert str(caught.value).startswith(f"{tmp_path / 's.toml'}:{line}: ")
    assert said in str(caught.value)


def test_a_trace_gives_each_job_that_ran_once():
    log = read_trace(SAMPLE)
    first = 13 * 60 + 20  # its start, after midnight in its own zone
    assert [(job.at - first, *job[1:]) for job in log.jobs] == [
        (0, 3600, 4, "user1"),
        (60, 1800.5, 2, "user2"),
        (180, 600, 1, "user0"),
        (240, 900, 8, "user2"),
        (300, 300, 1, "user2"),
        (360, 0, 1, "user1"),
    ]
    assert log.processors == 8
    assert [note[:20] for note in log.notes] == ["Left out: 1 job that", "Left out: 1 job whos"]


def test_a_trace_may_be_compressed_and_have_any_line_ends(tmp_path):
    (tmp_path / "t.swf.gz").write_bytes(gzip.compress(b"; Caf\xe9\r\n" + SAMPLE.read_bytes().replace(b"\n", b"\r\n")))
    assert read_scenario(tmp_path / "t.swf.gz").trace == read_scenario(SAMPLE).trace


@pytest.mark.parametrize(
    "content, said",
    [
        (b"; MaxProcs: 4\n1 0 0 60\n", "t.swf:2: this line has 4 fields"),
        (b"1 0 0 nan" + b" 1" * 14, "t.swf:1: field 4 cannot be 'nan'"),
        (b"; nothing\n", "has no job that ran"),
        (gzip.compress(SAMPLE.read_bytes())[:-20], "the file is whole"),
    ],
    ids=["short", "not a number", "empty", "cut off"],
)
def test_a_broken_trace_is_refused(tmp_path, content, said):
    (tmp_path / "t.swf").write_bytes(content)
    with pytest.raises(InputError, match=said):
        read_scenario(tmp_path / "t.swf")


def test_a_scenario_runs_the_jobs_of_a_trace_that_fit_its_sites(tmp_path):
    site = SITE.replace("cpus = 1,", "cpus = 2, nodes = 2,")
    scenario = read_scenario(written(tmp_path, f"{site}\n[trace]\nfile = '{SAMPLE}'"))
    assert scenario.notes[-1] == "Left out: 1 job too wide or too long for every shape."
    found = try_seed(scenario, None, 0).figures["run-now"]
    used = (4 * 3600 + 2 * 1800.5 + 600 + 300 + 2) / 3600
    assert found["held_core_hours"] - found["wasted_core_hours"] == pytest.approx(used)


def test_a_trace_is_known_under_any_name(tmp_path):
    (tmp_path / "jobs.txt").write_bytes(SAMPLE.read_bytes())
    assert read_scenario(tmp_path / "jobs.txt").trace == read_scenario(SAMPLE).trace
