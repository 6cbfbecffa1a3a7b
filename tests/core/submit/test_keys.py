import pytest

from towline_core import classad
from towline_core.submit import preview
from towline_wire.units import GB, KB, MB


@pytest.mark.parametrize(
    ("line", "field", "expected"),
    [
        ("arguments = one \\\"two\\\"  'three' # c", "args", ["one", '"two"', "'three'", "#", "c"]),
        ("arguments = \"one \"\"two\"\" 'spacey ''quoted'' x' ''\"", "args", ["one", '"two"', "spacey 'quoted' x", ""]),
        ("arguments = -t $$([ Cpus * 2 ]) x", "args", ["-t", "$$([ Cpus * 2 ])", "x"]),
        ('environment = a=1; b=two words;c="q"', "env", {"a": "1", "b": "two words", "c": '"q"'}),
        ("environment = \"a=x=1 b='two words' c=\"", "env", {"a": "x=1", "b": "two words", "c": ""}),
        ('transfer_input_files = "a b, dir/,, https://x.test/f "', "inputs", ["a b", "dir/", "https://x.test/f"]),
        ('transfer_output_files = ""', "outputs", []),
        ('+TransferOutput = ""', "outputs", []),
        ('transfer_output_remaps = "a = o/a; b\\;c=d\\=e;"', "remaps", [["a", "o/a"], ["b;c", "d=e"]]),
        ("should_transfer_files = No", "in_place", True),
        ("should_transfer_files = IF_NEEDED", "in_place", False),
        ("transfer_executable = False # why", "transfer_executable", False),
        ("should_transfer_files = never", "in_place", True),
        ("universe = parallel\noutput = $(Node).out", "stdout", "#pArAlLeLnOdE#.out"),
        ("Initial_Dir = run", "initialdir", "run"),
        ("input = in.txt", "stdin", "in.txt"),
        ("output = /dev/null", "stdout", None),
        ("request_memory = 1.5 GB", "memory", 1536 * MB),
        ("RequestMemory = 100", "memory", 100 * MB),
        ("request_memory = 1500K", "memory", 2 * MB),
        ("request_memory = 4 * 1024", "memory", 4 * GB),
        ("request_memory = 2GB, 4GB", "memory", 2 * GB),
        ("request_memory = 1\n+RequestMemory = 2", "memory", 2 * MB),
        ("request_memory = undefined", "memory", None),
        ("request_memory = 100 * RequestCpus", "memory", "100 * RequestCpus"),
        ("request_disk = 100", "disk", 100 * KB),
        ("request_cpus = 2.0", "cpus", 2),
        ("request_gpus = 1 + 1", "gpus", 2),
        ("expected_runtime = 1h30m", "expected_runtime", 5400.0),
        ("mpi_ranks = 4", "mpi_ranks", 4),
        ("sites = a, b", "sites", ["a", "b"]),
        ("priority = -5", "priority", -5),
        ("hold = True", "hold", True),
        ("max_materialize = 10", "max_materialize", 10),
        ("max_idle = 10", "max_materialize", None),
        ("concurrency_limits = DB:2.5, licence", "concurrency_limits", {"db": 2.5, "licence": 1}),
        ('+A = "x"\nMY.b = $(MY.A)\n+C =', "attributes", {"A": '"x"', "b": '"x"', "C": "undefined"}),
        ("retry_until = 3", "policy", {"retry_until": "ExitCode =?= 3"}),
        ("retry_until = 3", "max_retries", 2),
        ("success_exit_code = 1\nmax_retries = 0", "max_retries", 0),
        ("Periodic_Hold = JobStatus == 2", "policy", {"periodic_hold": "JobStatus == 2"}),
        ("rank = $$(Memory) / 2", "rank", "$$(Memory) / 2"),
        ("docker_image = python:3", "container", "docker://python:3"),
        ("container_image = x.sif", "container", "x.sif"),
        ('+SingularityImage = "/cvmfs/x"', "container", "/cvmfs/x"),
    ],
)
def test_a_key_sets_its_field(folder, line, field, expected):
    value = folder.task(line).get(field)
    assert (value, type(value)) == (expected, type(expected))


def test_the_bundle_has_its_name_and_finishing_command(folder):
    bundle = folder.read('batch_name = "sweep $(x)"\non_finish = make plot\nqueue x in a b')
    assert (bundle.name, bundle.on_finish, bundle.folder) == ("sweep a", "make plot", folder.path)


def test_an_image_needs_no_executable(folder):
    assert folder.task("docker_image = x", first_line="universe = docker")["executable"] == ""


def test_the_preview_shows_images_as_written(folder):
    bundle = folder.read("docker_image = $(x)\nqueue x in (python, docker://r)")
    assert [task["container"] for task in preview(bundle)] == ["python", "docker://r"]


def test_the_preview_shows_no_size_for_an_expression(folder):
    (task,) = preview(folder.read("request_memory = MemoryUsage * 2\nrequest_disk = 2 * 1024\nqueue"))
    assert (task["memory_mb"], task["disk_kb"], task["cpus"], task["gpus"]) == (None, 2048, 1, 0)


@pytest.mark.parametrize(
    ("setting", "names"),
    [("true", {"HOME", "PATH", "PAGER"}), ("false", set()), ("home, PA*, !pager, TOWLINE_TOKEN", {"HOME", "PATH"})],
)
def test_getenv_never_carries_towlines_own_variables(folder, setting, names):
    environ = dict.fromkeys(["HOME", "PATH", "PAGER", "TOWLINE_TOKEN", "$", "NOT\udcffTEXT"], "x")
    assert set(folder.task(f"getenv = {setting}", environ=environ).get("inherited_env", {})) == names


def test_a_backslash_in_a_string_stands_for_itself(folder):
    task = folder.task('+Path = "C:\\new\\"\nrequirements = regexp("^n\\d+$", Name)')
    assert classad.parse(task["attributes"]["Path"]).evaluate() == "C:\\new\\"
    assert classad.parse(task["requirements"]).evaluate(target=classad.Ad({"Name": "n12"})) is True


GPU = {"GPUs_Capability": 8.0, "GPUs_GlobalMemoryMb": 4096, "GPUs_DeviceName": "A 1", "GPUs_MaxSupportedVersion": 12010}


@pytest.mark.parametrize(
    ("line", "matches"),
    [
        ("gpus_minimum_capability = 8.0\ngpus_maximum_capability = 9", True),
        ("gpus_maximum_capability = 7.5", False),
        ("gpus_minimum_memory = 4GB", True),
        ("gpus_minimum_memory = 4097", False),
        ("gpus_minimum_runtime = 12.1", True),
        ("gpus_minimum_runtime = 12.2", False),
        ('require_gpus = GlobalMemoryMB > 4e3 && regexp("A 1", DeviceName) && TARGET.Capability isnt undefined', True),
        ("require_gpus = Capability > 7\nrequirements = false || Fpga == 3", False),
        ("require_gpus = Capability > 9\nrequest_gpus = 0\nrequirements = true", True),
        ("request_Fpga = 2", True),
        ("request_Fpga = 3", False),
    ],
)
def test_gpu_keys_and_custom_resources_become_requirements(folder, line, matches):
    task = folder.task(f"request_gpus = 1\n{line}")
    my = classad.Ad({name: classad.parse(text) for name, text in task.get("attributes", {}).items()})
    assert classad.parse(task["requirements"]).evaluate(my, classad.Ad({**GPU, "Fpga": 2})) is matches


@pytest.mark.parametrize(
    ("line", "start", "fix"),
    [
        ('arguments = -m "a b"', "job.sub:2:13: arguments: a double quote", "single"),
        ('arguments = "a" b', "job.sub:2:13: arguments: the double quotes", "one pair"),
        ('arguments = "it\'s"', "job.sub:2:13: arguments: a single quote", "twice"),
        ("environment = a", "job.sub:2:15: environment: 'a' does not set a variable", "NAME=value"),
        ("environment = $=1", "job.sub:2:15: environment: '$=1' does not set a variable", "NAME=value"),
        ("requirements = Memory >> > 2", "job.sub:2:26: requirements: ", ""),
        ("+Project = two words", "job.sub:2:16: +Project: ", "quotes"),
        ("+Project = \u201cx\u201d", "job.sub:2:12: +Project: ", "curly"),
        ("request_memory = 4 gigs", "job.sub:2:20: request_memory: ", "4GB"),
        ("request_memory = 1,5GB", "job.sub:2:19: request_memory: ", "4GB"),
        ("request_cpus = 2 # two", "job.sub:2:18: request_cpus: ", "A comment needs a line of its own"),
        ("request_cpus = -1", "job.sub:2:16: request_cpus: '-1' is not an amount", "like 4"),
        ("mpi_ranks = 0", "job.sub:2:13: mpi_ranks: 0 is out of range", "from 1"),
        ("hold = maybe", "job.sub:2:8: hold: 'maybe' is neither", "true or false"),
        ("expected_runtime = soon", "job.sub:2:20: expected_runtime: 'soon' is not a duration", "20m"),
        ("transfer_output_remaps = a", "job.sub:2:26: transfer_output_remaps: 'a' is not a remap", "="),
        ("concurrency_limits = a:b", "job.sub:2:22: concurrency_limits: 'a:b' is not a limit", "database:2"),
        ("universe = vanila", "job.sub:2:12: universe: 'vanila' is not known", "vanilla"),
        ("universe = docker", "job.sub:2:12: this universe needs an image", "docker_image"),
        ("container_image = a\ndocker_image = b", "job.sub:3:16: both", "Keep one"),
        ("executable = $(unset)", "job.sub:2:14: the executable is empty", "executable ="),
    ],
)
def test_a_wrong_value_is_placed_and_a_fix_offered(folder, line, start, fix):
    error = folder.error(f"{line}\nqueue")
    assert error.startswith(start)
    assert fix in error.partition("\n")[2]


def test_a_misspelt_executable_is_named(folder):
    assert folder.error("queue", first_line="exectuable = x").endswith("is not a key\nDid you mean executable?")


def test_an_item_that_breaks_an_expression_is_shown(folder):
    assert '\'"a"b"\'' in folder.error('+Name = "$(x)"\nqueue x in (fine, a"b)')
