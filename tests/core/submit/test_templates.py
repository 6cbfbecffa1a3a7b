"""A part stores what its tasks share once, and filling it gives what expanding each task alone does."""

from itertools import islice
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from support.submit_damage import damaged_files
from support.submit_files import FileMaker, SubmitFolder, tasks_of
from towline_core.errors import InputError
from towline_core.submit import preview, read_submit_file
from towline_wire.template import INDEX, list_hole, text_hole, value_hole


def test_the_index_needs_no_rows(folder):
    text = 'arguments = -n $(Process)\noutput = $(Step).out\n+N = "n$(ProcId)"\nrank = $(Process)\nqueue 1000000'
    (part,) = folder.read(text).parts
    assert (part.count, part.rows) == (1_000_000, None)
    assert part.template["args"] == ["-n", text_hole([INDEX])]


def test_rows_hold_only_what_is_read_and_varies(folder):
    text = "arguments = $(b) $(same)\noutput = $(b).out\nqueue a, same, b from (\n1 s x\n2 s y\n)"
    (part,) = folder.read(text).parts
    assert part.rows == [("x",), ("y",)]
    assert part.template == {"executable": "run.sh", "args": [text_hole([0]), "s"], "stdout": text_hole([0, ".out"])}


def test_one_call_is_one_column(folder):
    (part,) = folder.read("n = $(Process) + 1\noutput = $INT(n).out\nerror = $INT(n).err\nqueue 2").parts
    assert part.rows == [("1",), ("2",)]


def test_shared_inputs_stay_plain_whatever_the_items_hold(folder):
    (part,) = folder.read("transfer_input_files = a, $(x), b, $(x).i\nqueue x from (\np\nq, r\n)").parts
    assert part.template["inputs"] == ["a", list_hole(0), "b", list_hole(1)]


def test_constant_names_stay_a_real_mapping(folder):
    (part,) = folder.read("environment = \"A=1 B='$(x)'\"\nqueue x from (\np\nq r\n)").parts
    assert part.template["env"] == {"A": "1", "B": text_hole([0])}


def test_numbers_are_filled_as_numbers(folder):
    (part,) = folder.read("request_cpus = $(x)\nqueue x in 1 2").parts
    assert (part.template["cpus"], part.rows) == (value_hole(0), [(1,), (2,)])


def test_every_field_has_its_origin(folder):
    (part,) = folder.read("output = o\n+A = 1\ntransfer_input_files = i\nqueue").parts
    lines = {field: place.line for field, place in part.origins.items()}
    assert lines == {"executable": 1, "stdout": 2, "attributes": 3, "inputs": 4, "queue": 5}
    assert lines.keys() == {*part.template, "queue"}


def outcome(folder, text):
    """The tasks without the fields that say nothing, or None for a rejected file."""
    try:
        tasks = tasks_of(folder.read(text))
    except InputError:
        return None
    return [{field: value for field, value in task.items() if value not in (None, [], {}, False)} for task in tasks]


def assert_together_equals_alone(folder, lines, variables, rows):
    """A statement with one task has no holes, so a statement for each row is the reference."""
    listed = "\n".join(rows)
    together = f"queue {variables} from (\n{listed}\n)"
    alone = "\n".join(f"queue {variables} from [{row}:{row + 1}] (\n{listed}\n)" for row in range(len(rows)))
    assert outcome(folder, f"{lines}\n{together}") == outcome(folder, f"{lines}\n{alone}")


def test_seeded_files_expand_alike_together_and_alone(folder):
    for seed in range(300):
        maker = FileMaker(seed)
        assert_together_equals_alone(folder, maker.settings(), "x,y", maker.rows())


PIECES = [*"a1 0\t\"'\\,;=+/", "''", '""', "null", "/dev/", "$$([1, 2])", "$(Process)", "://"]
HOLES = ["$(x)", "$(y)", "$(x)", "$(y)", "$(x:d)", "$Fn(x)", "$INT(n)", "$($(y))"]
FRAMES = [
    *(
        "arguments = {}",
        'arguments = "{}"',
        "arguments = \"'{}'\"",
        "executable =\nshell = {}",
        "executable = {}",
        "output = {}",
    ),
    *("environment = {}", "environment = A={}", 'environment = "A={}"', 'environment = "{}=1"', "initialdir = {}"),
    *("transfer_input_files = {}", "transfer_output_files = {}", "transfer_output_remaps = a={}", "docker_image = {}"),
    *("container_image = {}", '+A = "{}"', "+A = {}", "request_memory = {}", "requirements = {}", "sites = {}"),
    *("request_gpus = 1\ngpus_minimum_capability = {}", "output = $INT(sum)\nsum = {}", "concurrency_limits = {}"),
]


def texts(pieces):
    return st.lists(st.sampled_from(pieces), max_size=3).map("".join)


@settings(derandomize=True, database=None, deadline=None, max_examples=600)
@given(
    frame=st.sampled_from(FRAMES),
    value=st.tuples(texts(PIECES + HOLES), st.sampled_from(HOLES), texts(PIECES)).map("".join),
    rows=st.lists(st.tuples(*[texts(PIECES) | texts("a1n") | texts("019")] * 2), min_size=2, max_size=3),
)
def test_no_item_changes_the_meaning_of_a_shared_template(tmp_path_factory, frame, value, rows):
    lines = f"n = $(Process) * 2 + 1\n{frame.format(value)}\n"
    folder = SubmitFolder(tmp_path_factory.getbasetemp() / "templates")
    assert_together_equals_alone(folder, lines, "start,x,y,end", [f"<\x1f{x}\x1f{y}\x1f>" for x, y in rows])


def test_a_damaged_file_gives_tasks_or_a_placed_error(folder):
    for seed in range(400):
        for name, content in damaged_files(seed).items():
            folder.write(name, content)
        try:
            bundle = read_submit_file(Path("job.sub"), folder=folder.path, environ={})
        except InputError as error:
            assert error.place, f"seed {seed}"
        else:
            assert len(list(islice(preview(bundle), 50))) == min(50, bundle.count), f"seed {seed}"
