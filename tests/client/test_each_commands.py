"""Items, placeholders and quoting, with the described tasks run by a real bash."""

import os
import subprocess

import pytest

from towline._each.commands import Commands
from towline._each.items import read_items
from towline._each.wording import reworded
from towline._each.work import Needs
from towline._warnings import TowlineWarning
from towline.cli.each_words import sort_words
from towline_core.errors import InputError

AWKWARD = "-n  a'b\"c $(touch x) `touch x` $HOME \\ * {} ;&\n#" + os.fsdecode(b"\xff")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def items(*lists, null=False, colsep=None):
    return read_items(lists, null=null, colsep=colsep)


def printed(argv):
    return os.fsdecode(subprocess.run(argv, check=True, capture_output=True).stdout)


def outputs(work):
    (part,) = work.describe(1).parts
    return [printed([task["executable"], *task["args"]]) for task in part.fill(part.template)]


def lines(command, *lists, **options):
    work = Commands(command, items(*lists, **options), Needs())
    return [work.command_line(index, 1) for index in range(work.count)]


@pytest.mark.parametrize(
    "command",
    [
        "printf %s",
        "printf %s {}",
        'printf %s "{}"',
        "printf %s '{}'",
        "printf %s $'{}'",
        'printf %s "$(printf %s "{}")"',
        "printf %s \"$(printf %s '{}')\"",
        'printf %s "$( (printf %s {}) )"',
        'f() { printf %s {}; }; set -- other; f "it\'s"',
        'x={}; printf %s "$x" # isn\'t {}',
        ": <<'END'\nit's\nEND\nprintf %s {}",
        ": $((1 << 2)) ${#} \\' \\{}; printf %s {}",
        'printf %s "${unset:-{}}"',
        'printf %s "`printf %s {}`"',
        'x={}.; printf %s "${x%.}"',
        "head -c -1 <<< {}",
    ],
)
def test_an_item_arrives_as_it_is_wherever_its_placeholder_stands(command, tmp_path):
    work = Commands(command, [(AWKWARD,)], Needs())
    assert outputs(work) == [AWKWARD]
    assert printed(["bash", "-c", work.command_line(0, 1)]) == AWKWARD
    assert list(tmp_path.iterdir()) == []


def test_the_shells_own_parameters_stay():
    work = Commands('f() { echo "${1} `basename {}`"; }; f x; echo $#', [("a/b $(c)",)], Needs())
    assert outputs(work) == ["x b $(c)\n0\n"]


@pytest.mark.parametrize(
    ("command", "shown"),
    [("echo $(( ({} + 1) * 2 ))", "8"), ("echo {1..{}}", "1 2 3"), ("cat <<END\n'{}'\nEND", "'3'")],
)
def test_where_nothing_can_be_quoted_only_plain_items_go(command, shown):
    assert outputs(Commands(command, [("3",)], Needs())) == [shown + "\n"]
    with pytest.raises(InputError, match=r"the item 'a\[\$\(id\)\]' cannot be quoted"):
        Commands(command, [("3",), ("a[$(id)]",)], Needs())


def test_parts_numbers_and_lists():
    assert lines("x {.} {/} {//} {/.} {#}", ":::", "d.e/a.b.c", "f") == ["x d.e/a.b a.b.c d.e a.b 1", "x f f . f 2"]
    assert lines("x {2.} {-1} {}", ":::", "a", "b", ":::+", "c.d", "e", ":::", "z") == ["x c z a c.d z", "x e z b e z"]
    assert lines("awk '{print ${}}'", ":::", "2") == ["awk '{print $2}'"]


def test_without_a_command_the_items_are_commands():
    assert outputs(Commands("", [("echo a; echo b",)], Needs())) == ["a\nb\n"]


@pytest.mark.parametrize(
    "content", [b"a b\n\nc\xff", b"\xef\xbb\xbfa b\r\nc\xff\r\n \r\n", b"a b\rc\xff\r"], ids=["plain", "windows", "mac"]
)
def test_a_file_of_items(content, tmp_path):
    (tmp_path / "list").write_bytes(content)
    assert items("::::", "list") == [("a b",), (os.fsdecode(b"c\xff"),)]


def test_nuls_wide_text_and_columns(tmp_path):
    (tmp_path / "nuls").write_bytes(b"a\nb\0 \0")
    (tmp_path / "table").write_text('a , b\n"c,d",5"\n', encoding="utf-16")
    assert items("::::", "nuls", null=True) == [("a\nb",), (" ",)]
    assert items("::::", "table", colsep=",") == [("a", "b"), ("c,d", '5"')]
    assert items(":::", "a|b", colsep="|") == items(":::", "a\tb", colsep=r"\t") == items(":::", "a  b", colsep="( )+")
    with pytest.raises(InputError, match=r"nuls:2: this holds a NUL byte\n.*--null"):
        items("::::", "nuls")


def test_what_a_spreadsheet_or_an_editor_may_have_added_is_pointed_out(tmp_path):
    (tmp_path / "table").write_text("Title,\n,\na,b \n")
    with pytest.warns(TowlineWarning) as caught:
        assert items("::::", "table", colsep=",") == [("Title", ""), ("a", "b")]
    assert [str(each.message) for each in caught] == [
        "table:3: this line ends in a space, which is kept",
        "--colsep leaves an empty value in 1 item, first in Title ''",
    ]


def test_a_blank_line_shifts_no_pair(tmp_path):
    (tmp_path / "left").write_text("a\n\nc\n\n")
    (tmp_path / "right").write_text("1\n2\n3\n")
    assert items("::::", "left", "::::+", "right") == [("a", "1"), ("", "2"), ("c", "3")]
    with pytest.warns(TowlineWarning, match="leaves out 1 item"):
        assert items(":::", "a", "b", ":::+", "1") == [("a", "1")]


def test_a_file_that_looks_like_an_option_is_pointed_out(tmp_path):
    (tmp_path / "-r").touch()
    with pytest.warns(TowlineWarning, match="may take the file '-r' for an option"):
        assert lines("rm", ":::", "-r") == ["rm -r"]


@pytest.mark.parametrize(
    ("words", "error"),
    [
        (["echo {2}", ":::", "a"], r"the command has \{2\}, but item 1 has only 1 value: a"),
        (["echo {%}", ":::", "a"], "is not supported"),
        (["echo it's", ":::", "a"], "never closes its '"),
        (["echo", ":::+", "a"], "pairs a list with the one before it"),
        (["echo", "::::", "absent"], "cannot read absent"),
        (["echo", "::::"], "no file follows"),
        (["echo", ":::", "x" * 140_000], "item 1 is too long"),
        (["echo", *[":::", *"0123456789"] * 8], "100,000,000 commands"),
    ],
)
def test_mistakes(words, error):
    with pytest.raises(InputError, match=error):
        lines(*words)


def test_rows_with_other_columns_serve_only_numbered_placeholders():
    assert lines("x {1}", ":::", "a,b", "c", colsep=",") == ["x a", "x c"]
    with pytest.raises(InputError, match="up to 2 values, but item 2 has only 1 value"):
        lines("x", ":::", "a,b", "c", colsep=",")


@pytest.mark.parametrize(
    ("words", "ours"),
    [
        (["-kj", "2", "grep", "-k", "--json", ":::", "-k", "--json", "a"], ["-kj", "2"]),
        (
            ["-j2", "rm {}", "--dry-run", ":::", "a", "--cpus", "2", "--json"],
            ["-j2", "--cpus", "2", "--json", "--dry-run"],
        ),
        (["rsync", "--dry-run", ":::", "a"], []),
        (["--json", "--", "echo", ":::", "--dry-run"], ["--json"]),
    ],
)
def test_our_options_are_told_from_the_commands(words, ours):
    options = {"-k": False, "-j": True, "--json": False, "--dry-run": False, "--cpus": True}
    found, theirs = sort_words(words, options)
    assert found == ours
    assert sorted(found + theirs) == sorted(word for word in words if word != "--")


def test_advice_names_flags():
    assert reworded("Lower request_cpus. request_memory = 1GB") == "Lower --cpus-per-task. --memory 1GB"


@pytest.mark.parametrize("words", [["job.sh", "--array", "1-2"], ["--array=1-2", "job.sh", "--dry-run"]])
def test_an_option_after_an_array_script_is_refused(words):
    with pytest.raises(InputError, match="follows the script"):
        sort_words(words, {"--array": True, "--dry-run": False})
