"""Files as editors and spreadsheets save them give the clean file's tasks, or a message."""

from pathlib import Path

import pytest

from support.submit_files import tasks_of
from towline_core.submit import read_submit_file

FORMS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "tabs": lambda text: text.replace(" ", "\t").encode(),
    "trailing spaces": lambda text: text.replace("\n", " \t\n").encode(),
    "blank rows": lambda text: ("\n" + text.replace("1\n", "1\n\n \n") + "\n").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
}
SHOW = "arguments = \"'$(name)' '$(n)'\"\n"
CLEAN = [["é", "1"], ["b", "2"]]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("source", "header"), [("name, n from", ""), ("from csv", "name,n\n")])
def test_an_editor_changes_nothing(folder, form, source, header):
    folder.write("list", FORMS[form](f"{header}é,1\nb,2\n"))
    folder.write("my.sub", FORMS[form](f"executable = x1\narguments = $(name) \\\n $(n)\nqueue {source} list\n"))
    bundle = read_submit_file(Path("my.sub"), folder=folder.path)
    assert tasks_of(bundle) == [{"executable": "x1", "args": args} for args in CLEAN]
    assert bundle.warnings == []


def test_only_comments_may_be_in_another_encoding(folder):
    folder.write("old.sub", "# by René\nqueue".encode("latin-1"))
    assert folder.read("include : old.sub").count == 1
    folder.write("old.sub", "# by René\noutput = é\nqueue".encode("latin-1"))
    assert folder.error("include : old.sub").startswith("old.sub:2: this is not UTF-8")


@pytest.mark.parametrize(
    "table",
    [
        "NAME;N\né;1\nb;2\n;\n",
        "n\tname\n1\té\n2\tb\n",
        '"name","n"\n"é","1"\n"b","2"\n',
        "name, n,,\né, 1,,\n,,,\nb, 2\n",
        "sep=|\nname|n\né|1\nb|2\n",
    ],
)
def test_csv_reads_what_spreadsheets_save(folder, table):
    folder.write("list", table)
    bundle = folder.read(SHOW + "queue from csv list")
    assert [task["args"] for task in tasks_of(bundle)] == CLEAN
    assert bundle.warnings == []


def test_csv_cells_stay_whole_and_columns_can_be_chosen(folder):
    folder.write("list", 'Notes (free),n,name\n"two\nlines",0,skipped\nx,,"Smith, J"\n')
    assert folder.args(SHOW + "queue name, n from csv [1:] list") == [["Smith, J", ""]]


@pytest.mark.parametrize(
    ("source", "table", "start"),
    [
        ("name,n from", "a;1\nb;2", "list:1: semicolons do not separate"),
        ("name,n from", 'a,1\n\n"b c",2', "list:3: quotes do not group words"),
        ("name,n from", "n,name\n1,a", "list:1: this is a header, and its columns differ"),
        ("name,n from", "sep=,\na,1", "list:1: 'sep=,' is a spreadsheet's note"),
        ("from csv", "My results,\nname,n\na,1", "list:1: the header calls column 1 'My results'"),
        ("from csv", "name,n\na,1\nb,2,3", "list:3: this row has 3 cells"),
        ("from csv", "name,n\na", "list:2: this row has 1 cells"),
        ("from csv", 'name,n\n"a,1\nb,2', "list:2: this row is not valid CSV"),
        ("from csv", "name,n\na,1\nname,n", "list:3: this row repeats the header"),
        ("from csv", "name,Name\na,1", "list:1: the variable Name is named twice"),
        ("name,n from csv", "names,n\na,1", "list:1: the header has no columns named name\nDid you mean names?"),
    ],
)
def test_a_list_that_would_be_misread_is_refused(folder, source, table, start):
    folder.write("list", table)
    assert folder.error(f"{SHOW}queue {source} list").startswith(start)


@pytest.mark.parametrize(
    ("source", "table", "count", "start"),
    [
        ("name,n from", "Name,N\na,1\n,\nb,2", 2, "list:1: this row names the variables, so it is skipped"),
        ("name,n from", "sample,seed\na,1\nb,2", 3, "list:1: this row looks like a heading"),
        ("name,n from", "a,1\nTotal,1", 2, "list:2: this row looks like a total"),
        ("name,n from", "a,1\nb", 2, "list:2: this row has no value for n"),
        ("name,n from", "a,1\nb c,2", 2, "list:2: this row is split within a cell"),
        ("name,n from", "a,1,\nb,2,", 2, "list:1: the separators that end each row"),
        ("name,n from", "a;1,5\nb;2,5", 2, "list:1: semicolons do not separate"),
        ("name,n from", 'a,1\n"b",2', 2, "list:2: the quotes stay in the values"),
        ("name,n from", "a,1\n# b", 2, "list:2: this row is an item"),
        ("from csv", "name;n\na;1,5", 1, "list:1: n has values such as 1,5"),
        ("from csv", "name,n\n-,kg\na,1\nb,2", 3, "list:2: this row looks like a heading"),
    ],
)
def test_a_doubtful_list_is_warned_of(folder, source, table, count, start):
    folder.write("list", table)
    bundle = folder.read(f"output = $(name)$(n)\nqueue {source} list")
    assert bundle.count == count
    assert [warning[: len(start)] for warning in bundle.warnings] == [start]


def test_a_slice_that_skips_the_header_skips_nothing_more(folder):
    folder.write("list", "name,n\né,1\nb,2")
    assert folder.args(SHOW + "queue name,n from [1:] list") == CLEAN


def test_an_error_caused_by_a_lists_quotes_points_to_them(folder):
    folder.write("list", '"a","1"')
    assert "The quotes come from list:1" in folder.error("arguments = -x $(name)\nqueue name,n from list")
