import json
import sys
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from support.scenarios import SITE, bundle, written
from towline.cli import application

NOISY = SITE + 'recorded = "grid.csv"\n' + bundle('count = 2, expected_runtime = "1h", runtime_error = 0.2')
FLEXIBLE = NOISY.replace("[[bundles]]", '[[bundles]]\nfinish_by = "24h"\noptimize = "carbon"')


def simulate(*words):
    return CliRunner().invoke(application("simulate"), ["simulate", *map(str, words)])


def test_it_lists_what_is_bundled():
    assert {"preemptible", "renewables", "steady"} <= {each["name"] for each in json.loads(simulate("--json").stdout)}


def test_it_needs_no_broker_and_another_process_gives_the_same_figures(towline):
    path = written(towline.work, FLEXIBLE)
    document = json.loads(towline("simulate", path, "--seeds", "3-5", "--json").stdout)
    assert document == json.loads(simulate(path, "--seeds", "3-5", "--json").stdout)
    assert (document["simulated"], document["seeds"], document["baseline"]) == (True, [3, 4, 5], "run-now")
    carbon = document["cases"][0]["policies"]["towline"]["carbon_kg"]
    assert len(set(carbon["by_seed"])) == 3
    assert carbon["change"]["mean"] == pytest.approx(-0.8, abs=0.05)
    assert not list(towline.home.glob("*"))


def test_it_prints_a_table_with_intervals(tmp_path):
    text = simulate(written(tmp_path, FLEXIBLE), "--seeds", "0-2").stdout
    assert "Simulated, 3 seeds (0-2)" in text
    assert "±" in next(line for line in text.splitlines() if line.startswith("Carbon"))


@pytest.mark.parametrize(
    "words, said",
    [
        (["stedy"], "Did you mean steady?"),
        (["steady", "--seeds", "9-1"], "--seeds cannot be"),
        (["steady", "--policy", "fast"], "The policies are"),
        (["steady", "--utilisation", "60"], "Write 60% or 0.6"),
        (["preemptible", "--utilisation", "60%"], "no bundles with a share"),
        (["preemptible", "--policy", "bound"], "needs every shape's watts"),
        (["steady", "--plot", "plot.txt"], "End its name with"),
    ],
)
def test_bad_usage_is_refused_before_anything_runs(words, said):
    assert said in str(simulate(*words).exception)


def test_without_the_extra_it_compares_the_rest_and_says_what_to_install(tmp_path, monkeypatch):
    for name in ("highspy", "matplotlib", "matplotlib.figure"):
        monkeypatch.setitem(sys.modules, name, None)
    path = written(tmp_path, 'policies = ["run-now", "bound"]\n' + NOISY)
    done = simulate(path, "--seeds", "0")
    assert "RUN-NOW" in done.stdout and "BOUND" not in done.stdout and "towline[simulate]" in done.stderr
    for words in (("--policy", "bound"), ("--plot", tmp_path / "p.svg")):
        assert "pip install 'towline[simulate]'" in str(simulate(path, *words).exception)


@pytest.mark.components
def test_the_plot_shows_each_policy_and_says_that_it_is_simulated(tmp_path):
    simulate(written(tmp_path, FLEXIBLE), "--seeds", "0-1", "--policy", "run-now,bound", "--plot", tmp_path / "p.svg")
    texts = [each.text for each in ElementTree.parse(tmp_path / "p.svg").iterfind(".//{*}text")]
    assert {"run-now", "bound", "Carbon, kg CO2", "s: simulated, 2 seeds (0-1), with 95% intervals"} <= set(texts)


def test_a_sites_own_forecast_serves_where_no_weather_is_described(tmp_path):
    own = FLEXIBLE.replace('recorded = "grid.csv"\n', "").replace("kind =", 'forecast = "grid.csv"\nkind =')
    recorded, found, missing = (
        json.loads(simulate(written(tmp_path, text), "--seeds", "0", "--json").stdout)
        for text in (FLEXIBLE, own, own.replace("grid.csv", "gone.csv"))
    )
    assert found["cases"] == recorded["cases"]
    assert "as its forecast" in found["notes"][0]
    assert "gone.csv is missing" in missing["notes"][0]
    assert missing["notes"][1].startswith("Left out: carbon")
