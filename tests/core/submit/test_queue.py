import subprocess
import sys

import pytest

SHOW = "arguments = \"'$(x)' '$(y)'\"\n"


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("queue 1 + 1", ["|", "|"]),
        ("QUEUE x IN a, b c", ["a|", "b|", "c|"]),
        ("queue 2 x in(a b)", ["a|", "a|", "b|", "b|"]),
        ("queue x in ( a\n b, c\n # d\n)", ["a|", "b|", "c|"]),
        ("queue x in [1::2] (a b c d)", ["b|", "d|"]),
        ("queue x in [-2:] a b c d", ["c|", "d|"]),
        ("queue x y from (a b c)", ["a|b c"]),
        ("queue x,y from (\na, b, c\n\nd , e\nf\n,g\n)", ["a|b, c", "d|e", "f|", "|g"]),
        ("queue x,y from (\na b\x1f c, d\n)", ["a b|c, d"]),
        ("queue x from (\na, b\n)", ["a, b|"]),
        ("queue from table (\ny, x\na b, c\n)", ["c|a b"]),
        ("queue x,y from table(header=none, sep=;) (\na b;c\n)", ["a b|c"]),
    ],
)
def test_queue_forms(folder, statement, expected):
    assert ["|".join(words) for words in folder.args(SHOW + statement)] == expected


def test_counters(folder):
    text = "arguments = $(Process):$(Step):$(ItemIndex):$(Item)\nqueue 2\nqueue 2 in [1:] (a b c)"
    assert [word for (word,) in folder.args(text)] == ["0:0:0:", "1:1:0:", "2:0:1:b", "3:1:1:b", "4:0:2:c", "5:1:2:c"]


def test_each_statement_with_tasks_is_a_part(folder):
    bundle = folder.read("queue 2\nqueue 0\nqueue 3")
    assert [(part.first, part.count, part.origins["queue"].line) for part in bundle.parts] == [(0, 2, 2), (2, 3, 4)]
    assert bundle.warnings == ["job.sub:3: this statement queues nothing: the count is 0"]


def test_items_from_standard_input_survive_a_second_reading(folder):
    folder.write("job.sub", "executable = x\nqueue from -")
    read = "submit.read_submit_file(pathlib.Path('job.sub')).count"
    program = f"import pathlib; from towline_core import submit; print({read}, {read})"
    assert subprocess.check_output([sys.executable, "-c", program], input=b"a\r\nb\r\n", cwd=folder.path) == b"2 2\n"


def test_an_item_variable_can_be_a_key(folder):
    assert folder.args("queue arguments from (\n-a 1\n\"'b c'\"\n)") == [["-a", "1"], ["b c"]]


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        ("*.dat", ["10.dat", "9.dat", "d.dat/"]),
        ("files *.dat", ["10.dat", "9.dat"]),
        ("dirs *", ["d.dat/"]),
        ("9* *.dat */*", ["9.dat", "10.dat", "d.dat/", "d.dat/in"]),
        ("[19]*.dat", ["10.dat", "9.dat"]),
        ("files [1:] *.dat", ["9.dat"]),
    ],
)
def test_matching(folder, patterns, expected):
    for name in ("9.dat", "10.dat", ".hidden.dat", "d.dat/in"):
        folder.write(name, "")
    assert folder.args(f"arguments = $(x)\nqueue x matching {patterns}") == [[name] for name in expected]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("queue matching files *.fq", "matches '*.fq'"),
        ("queue x from empty.txt", "nothing is queued: empty.txt has no items"),
        ("queue x in [5:] a b", "its slice selects none of the 2 items"),
        ("queue x from none.txt", "cannot read"),
        ("queue -1", "cannot queue -1 tasks"),
        ("queue 3 # three", "A comment needs a line of its own"),
        ("queue x matchng *.fq", "Did you mean matching?"),
        ("queue x in", "nothing follows `in`"),
        ("queue x in (a\nb", "this list is never closed"),
        ("queue x in [::-1] a b", "is not positive"),
        ("queue x, X from (a b)", "named twice"),
        ("queue from table(skip=2) empty.txt", "'skip=2' is not supported"),
    ],
)
def test_a_wrong_queue_statement_says_why(folder, statement, message):
    folder.write("empty.txt", "\n")
    error = folder.error(statement)
    assert error.startswith("job.sub:2: ")
    assert message in error
