import pytest

from towline_core.description import MAX_TASKS
from towline_core.submit.limits import MAX_COLUMNS, MAX_FILE_SIZE, MAX_INCLUDE_DEPTH, MAX_MACRO_DEPTH


def chain(length, link, last="1"):
    return "".join(f"m{i} = {link.format(f'm{i + 1}')}\n" for i in range(length)) + f"m{length} = {last}\n"


@pytest.mark.parametrize("link", ["$({})", "$INT({})"])
def test_macros_nest_up_to_the_limit(folder, link):
    assert folder.args(chain(MAX_MACRO_DEPTH - 1, link) + "arguments = $(m0)\nqueue") == [["1"]]
    assert "deeper than the limit" in folder.error(chain(MAX_MACRO_DEPTH, link) + "arguments = $(m0)\nqueue")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param("a = $(b)\nb = $(a)\noutput = $(a)\nqueue", "$(a) -> $(b) -> $(a)", id="cycle"),
        pytest.param("output = $(x)\nqueue x from (\na\n$(x)\n)", "defined by itself", id="item cycle"),
        pytest.param(chain(40, "$({0})$({0})", "") + "output = $(m0)\nqueue", "macro references", id="fan-out"),
        pytest.param(chain(40, "$({0})$({0})", "x" * 999) + "output = $(m0)\nqueue", "limit of 4 MB", id="length"),
        pytest.param("a = x\n" + "a = $(a)$(a)\n" * 40, "limit of 4 MB", id="doubling"),
        pytest.param("rank = " + "(" * 9999 + "1" + ")" * 9999 + "\nqueue", "job.sub:2:", id="expression"),
        pytest.param("include : job.sub", "files include each other: job.sub -> job.sub", id="include cycle"),
        pytest.param(f"queue {MAX_TASKS}\nqueue", "the limit for a bundle is 20,000,000", id="tasks"),
        pytest.param("queue matching " + "*/" * 2000, "longer than 1,000 characters", id="pattern"),
        pytest.param(
            "output = " + "".join(f"$INT(Process,{i}%d)" for i in range(MAX_COLUMNS)) + "\nqueue 2",
            "values vary between tasks",
            id="columns",
        ),
    ],
)
def test_past_a_limit_comes_a_refusal(folder, text, message):
    assert message in folder.error(text)


def test_includes_nest_up_to_the_limit(folder):
    for level in range(MAX_INCLUDE_DEPTH):
        folder.write(str(level), f"include : {level + 1}")
    folder.write(str(MAX_INCLUDE_DEPTH), "queue")
    assert folder.read("include : 1").count == 1
    assert "includes nest deeper than the limit" in folder.error("include : 0")


def test_includes_cannot_multiply_without_end(folder):
    for level in range(8):
        folder.write(str(level), f"include ifexist : {level + 1}\n" * 10)
    assert "more than 10,000 files are included" in folder.error("include : 0")


def test_a_huge_file_is_refused(folder):
    with (folder.path / "huge").open("wb") as file:
        file.truncate(MAX_FILE_SIZE + 1)
    assert "larger than the limit of 64 MB" in folder.error("include : huge")
