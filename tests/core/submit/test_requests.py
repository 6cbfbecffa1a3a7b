"""Keys that the broker and the pilot act on: ranks, retries with more memory, time limits, shares of a GPU, data."""

import pytest

from towline_wire.units import MB

PARALLEL = "universe = parallel\nmachine_count = 3"


@pytest.mark.parametrize(
    ("lines", "fields"),
    [
        ("mpi_ranks = 6\nmpi_ranks_per_node = 3", {"mpi_ranks": 6, "mpi_ranks_per_node": 3}),
        (PARALLEL, {"mpi_ranks": 3, "mpi_ranks_per_node": 1}),
        (f"{PARALLEL}\nmpi_ranks_per_node = 3", {"mpi_ranks": 3, "mpi_ranks_per_node": 3}),
        (f"{PARALLEL}\nmpi_ranks = 8", {"mpi_ranks": 8, "mpi_ranks_per_node": None}),
        ("machine_count = 3", {"mpi_ranks": None}),
        ("allowed_execute_duration = 2 * 3600", {"max_runtime": 7200}),
        ("allowed_execute_duration = 2h\nallowed_job_duration = 90", {"max_runtime": 90}),
        ("allowed_job_duration = 0", {"max_runtime": None}),
        ("request_gpus = 0.25", {"gpus": 0.25}),
        ("request_gpus = 1.5", {"gpus": 2}),
        ("setup = module load a; export B=$HOME", {"setup": "module load a; export B=$HOME"}),
        ("setup = fast\narguments = $(setup)", {"setup": None}),
        ('transfer_plugins = "Box, drive = a.py; x=b"', {"plugins": {"box": "a.py", "drive": "a.py", "x": "b"}}),
        ("s3_access_key_id_file = id\naws_region = r", {"s3": {"access_key_id_file": "id", "region": "r"}}),
    ],
)
def test_a_key_sets_its_fields(folder, lines, fields):
    task = folder.task(lines)
    assert {name: task.get(name) for name in fields} == fields


@pytest.mark.parametrize(
    ("lines", "megabytes"),
    [
        ("request_memory = 1GB, 2GB, 4096\nretry_request_memory = 9GB", [2048, 4096]),
        ("retry_request_memory = 2GB, 3GB", [2048, 3072]),
        ("retry_request_memory = RequestMemory * 4", [4096]),
        ("retry_request_memory = 2GB, max({3000, MemoryUsage * 2})", [2048, 4096]),
        ("retry_request_memory_max = 3.5GB\nretry_request_memory_increase = 1GB", [2048, 3072, 3584]),
        ("retry_request_memory_max = 8GB\nretry_request_memory_increase = RequestMemory * 2", [2048, 4096, 8192]),
        ("retry_request_memory_max = 8GB", [8192]),
        ("retry_request_memory_increase = 500", [1524]),
        ("request_memory = max({1, 2})", []),
    ],
)
def test_memory_grows_from_retry_to_retry(folder, lines, megabytes):
    assert folder.task(f"request_memory = 1GB\n{lines}").get("retry_memory", []) == [size * MB for size in megabytes]


def test_each_task_may_have_retries_and_a_time_limit_of_its_own(folder):
    lines = "request_memory = $(n)\nretry_request_memory = RequestMemory * 2\nallowed_job_duration = $(n)"
    tasks = folder.tasks(f"{lines}\nallowed_execute_duration = 15\nqueue n in 10 20")
    assert [(task["retry_memory"], task["max_runtime"]) for task in tasks] == [([20 * MB], 10), ([40 * MB], 15)]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("retry_request_memory = 8GB", "needs a plain size to grow from"),
        ("request_memory = 4GB, 2GB", "2048 MB is no more than the 4096 MB before it"),
        ("retry_request_memory_increase = 0\nrequest_memory = 1GB", "no more than"),
        ("retry_request_memory = lots\nrequest_memory = 1GB", "'lots' is not a size"),
        ("allowed_job_duration = soon", "is not a duration"),
        ("transfer_plugins = a.py", "names no plugin"),
    ],
)
def test_a_bad_value_names_its_line(folder, lines, message):
    error = folder.error(f"{lines}\nqueue")
    assert error.startswith("job.sub:2")
    assert message in error
