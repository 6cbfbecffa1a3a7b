"""Small scenarios for `towline simulate`, whose figures can be worked out by hand."""

from towline_broker.simulator.comparison import try_seed
from towline_broker.simulator.scenario_file import read_scenario

# It draws 100 W busy and 20 W idle, a pilot comes after 5 minutes, and it leaves after 1 idle one.
SITE = """
[[sites]]
name = "a"
kind = "slurm"
max_allocations = 2
idle_timeout = "1m"
shapes = [{ cpus = 1, walltime = "2d", watts = 100, idle_watts = 20 }]

[sites.really]
queue_wait = "5m"
"""
GPU_SITE = SITE.replace("idle_timeout", "gpu_clocks = true\nidle_timeout").replace(
    "idle_watts = 20", "gpus = 1, gpu_watts = 300, gpu_model = { max_clock = 1400 }"
)
# Six dirty hours, and then clean ones.
GRID = "time,carbon\n2030-01-01T00:00Z,500\n2030-01-01T06:00Z,100\n"


def bundle(parts='count = 4, expected_runtime = "1h"', more=""):
    return f"\n[[bundles]]\n{more}\nparts = [{{ {parts} }}]\n"


def written(folder, text):
    (folder / "grid.csv").write_text(GRID)
    (folder / "s.toml").write_text(text)
    return folder / "s.toml"


def figures(folder, text, policies=("run-now",), seed=0):
    scenario = read_scenario(written(folder, f"policies = {list(policies)}\n{text}"))
    found = try_seed(scenario, next(iter(scenario.utilisation), None), seed).figures
    return found[policies[0]] if len(policies) == 1 else found
