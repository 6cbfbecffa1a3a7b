"""DAG files, and what is said about wrong ones."""

import pytest

from support.dags import edges, jobs, read
from towline_core.dag.model import Abort
from towline_core.dag.reader import read_dag_file
from towline_core.errors import InputError
from towline_core.submit import preview, read_node


def by_name(dag):
    return {node.name: node for node in dag.nodes()}


def tasks_of(dag, name):
    node = by_name(dag)[name]
    given = {"prepended": node.prepended.values(), "appended": node.appended.values()}
    described = read_node(node.source, number=5, folder=dag.folder_of(node), environ={}, allow_commands=False, **given)
    return [task["args"] for task in preview(described)], described.warnings


def test_commands_come_in_any_order_and_case_and_the_last_setting_wins(tmp_path):
    text = """
        parent A child B \\
          # a comment within
          C
        // another
        Retry all_nodes 3
        RETRY B 5 unless-exit 2
        ABORT_DAG_ON C -9 RETURN 0
        SCRIPT DEFER 4 30 DEBUG s.log ALL POST ALL_NODES check.sh $JOB  x=$RETURN
        PRE_SKIP A 7
        PRIORITY C -2
        JOB A a.sub NOOP DIR "my folder"
        NODE B b.sub DONE
        SUBDAG EXTERNAL C c.dag
        FINAL F f.sub
        ENV SET A=1; B=x y;
    """
    dag = read(tmp_path, text)
    a, b, c, final = dag.nodes()
    assert edges(dag) == {("A", "B"), ("A", "C")}
    assert [(node.retries, node.unless_exit) for node in dag.nodes()] == [(3, None), (5, 2), (3, None), (0, None)]
    assert (a.is_noop, a.folder, a.pre_skip, b.is_done) == (True, "my folder", 7, True)
    assert (c.is_subdag, c.abort, c.priority, final.post) == (True, Abort(-9, 0), -2, None)
    assert (a.post.words, a.post.defer, a.post.debug) == (["check.sh", "$JOB", "x=$RETURN"], (4, 30), ("s.log", "ALL"))
    assert (dag.environment, dag.warnings) == ({"A": "1", "B": "x y"}, [])


def test_a_file_that_was_saved_on_windows_reads_the_same(tmp_path):
    text = 'JOB A a.sub\r\nJOB\tB b.sub \r\nVARS A x="é"\r\nPARENT A \\\r\nCHILD B'
    (tmp_path / "top.dag").write_bytes(text.encode("utf-16"))
    dag = read_dag_file("top.dag", tmp_path)
    assert (edges(dag), by_name(dag)["A"].prepended["x"].text) == ({("A", "B")}, "é")


def test_a_description_overrides_prepended_variables_and_appended_ones_override_it(tmp_path):
    (tmp_path / "job.sub").write_text(
        "executable = e\nif defined late\nseen = early\nendif\nfirst = file\nlate = file\n"
        "arguments = $(first) $(late) $(quoted) $(seen:unseen) $(Cluster)\nqueue\n"
    )
    text = 'JOB A job.sub\nVARS A first = "dag" quoted="a\\\\b\\c" unused=""\nVARS A APPEND late="$(first)-dag"'
    assert tasks_of(read(tmp_path, text), "A") == ([["file", "file-dag", "a\\b\\c", "unseen", "5"]], [])


def test_inline_descriptions_need_no_queue_statement_and_errors_name_their_line(tmp_path):
    text = """JOB A shared
        SUBMIT-DESCRIPTION shared {
            executable = e
            arguments = $(x) $(Process)
            queue 2
        }
        JOB B @=end
            executable = e
            arguments = }
        @end DIR sub
        JOB C {
            executable = e

            request_cpus = -1
        }
        VARS A x="a"
    """
    dag = read(tmp_path, text)
    assert (tasks_of(dag, "A"), tasks_of(dag, "B")) == (([["a", "0"], ["a", "1"]], []), ([["}"]], []))
    assert by_name(dag)["B"].folder == "sub"
    with pytest.raises(InputError, match=r"^top\.dag:14"):
        tasks_of(dag, "C")


def test_splices_scope_names_folders_and_categories(tmp_path):
    top = "INCLUDE more.dag\nSPLICE S mid.dag DIR d\nPARENT A CHILD S\nPARENT S CHILD Z\n"
    top += "MAXJOBS S+own 9\nRETRY ALL_NODES 1"
    middle = (
        "SPLICE I low.dag\nSPLICE E empty.dag\nJOB M m.sub DIR e\nJOB N n.sub\nPARENT I CHILD E\nPARENT E CHILD M\n"
    )
    middle += "CATEGORY M own\nCATEGORY N +all\nMAXJOBS own 2\nMAXJOBS +all 3"
    dag = read(tmp_path, top, more=jobs("A Z"), d__mid=middle, d__low=jobs("X"), d__empty="")
    assert edges(dag) == {("A", "S+I+X"), ("A", "S+N"), ("S+I+X", "S+M"), ("S+M", "Z"), ("S+N", "Z")}
    nodes = by_name(dag)
    assert [(nodes[name].folder, nodes[name].category) for name in ("S+M", "S+N")] == [("d/e", "S+own"), ("d", "+all")]
    assert (dag.limits, nodes["A"].retries, nodes["S+M"].retries) == ({"S+own": 9, "+all": 3}, 1, 0)
    assert len(dag.sources) == 5


def test_many_parents_by_many_children_cost_their_sum(tmp_path):
    parents, children = (" ".join(f"{letter}{n}" for n in range(1000)) for letter in "pc")
    dag = read(tmp_path, f"{jobs(parents)}{jobs(children)}PARENT {parents} CHILD {children}")
    assert sum(map(len, dag.children)) == 2000


def test_a_long_cycle_is_told_briefly(tmp_path):
    links = "".join(f"PARENT n{n} CHILD n{(n + 1) % 3000}\n" for n in range(3000))
    with pytest.raises(
        InputError, match=r"^top.dag:3000: .* n0 -> n1 -> .* \(2,989 more\) -> n2999 -> n0\n.*2,994 more"
    ):
        read(tmp_path, links + jobs(" ".join(f"n{n}" for n in range(3000))))


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("PARENT Bravo CHILD Alpha", "this line closes a cycle: Alpha -> Bravo -> Alpha\n.* top.dag:3"),
        ("PARENT Alpha CHILD Alpha", "this line closes a cycle: Alpha -> Alpha"),
        ("PARENT S CHILD S", r"this line closes a cycle: S\+X -> S\+X"),
        ("PARENT Alpha CHILD Brave", "there is no node 'Brave'\nDid you mean Bravo"),
        ("PARENT alpha CHILD Bravo", "there is no node 'alpha'\nDid you mean Alpha"),
        ("PARENT Alpha, Bravo CHILD S", "there is no node 'Alpha,'\nSeparate"),
        ("PARENT Alpha CHILD Bravo # why", "there is no node '#'\nPut a comment"),
        ("PARENT Alpha CHILD S+X", "there is no node .*\nName the whole splice"),
        ("PARENT Alpha", "expected parents, CHILD and children\nWrite it like: PARENT"),
        ("PARENT Alpha CHILD F", "PARENT cannot name F, which is the FINAL node"),
        ("RETRY F 1", "RETRY cannot name F, which is the FINAL node"),
        ("RETRY S 1", "RETRY cannot name S, which is a splice"),
        ("RETRY Alpha two", "the number of retries must be a whole number"),
        ("PRE_SKIP Alpha 0", "the exit status must be from 1 to 255"),
        ("MAXJOBS big 0", "the limit must be from 1"),
        ("JOB Alpha a.sub", "Alpha is defined already, at top.dag:1"),
        ("JOB a+b a.sub", r"'a\+b' cannot name a node"),
        ("JOB C", "the file's name is missing"),
        ("JOB C my job.sub", "did not expect 'job.sub'"),
        ("JOB C {", "this description is never closed"),
        ("JOB C { executable = x }", "text follows {"),
        ("FINAL G g.sub", "there is a FINAL node already, at top.dag:5"),
        ("SUBDAG C c.dag", "expected EXTERNAL"),
        ("VARS Alpha x=\u201ca b\u201d", "cannot understand .*\n.*straight double quotes"),
        ('VARS Alpha x="a', "cannot understand"),
        ('VARS Alpha queue_size="1"', "'queue_size' cannot name a variable"),
        ("SCRIPT Alpha s.sh", "expected PRE, POST or HOLD"),
        ("INCLUDE top.dag", "files include or splice each other: top.dag -> top.dag"),
        ("SPLICE T nowhere.dag", "cannot read .*nowhere.dag"),
        ("SERVICE V v.sub", "SERVICE is not supported"),
        ("REJECT", "this file is marked"),
        ("PRIORTY Alpha 1", "'PRIORTY' is not a DAG command\nDid you mean PRIORITY"),
        ("executable = x", ".*\nThis looks like a submit file"),
    ],
)
def test_a_mistake_is_reported_with_its_line(tmp_path, line, said):
    start = jobs("Alpha Bravo") + "PARENT Alpha CHILD Bravo\nSPLICE S inner.dag\nFINAL F f.sub\n"
    with pytest.raises(InputError, match=f"^top.dag:6: {said}"):
        read(tmp_path, start + line, inner=jobs("X"))


def test_a_mistake_in_a_splice_names_that_file(tmp_path):
    with pytest.raises(InputError, match=r"^d/inner\.dag:2: there is no node 'A'"):
        read(tmp_path, "JOB A a.sub\nSPLICE S inner.dag DIR d", d__inner="JOB X x.sub\nPARENT A CHILD X")


def test_what_has_no_effect_here_is_warned_of(tmp_path):
    dag = read(
        tmp_path, "JOB A a.sub\nCONFIG c\nDOT d\nSCRIPT HOLD A h\nSCRIPT PRE A p $RETURN $retry\nSCRIPT POST A p 'a b'"
    )
    assert [warning.split()[:2] for warning in dag.warnings] == [
        [f"top.dag:{line}:", word] for line, word in enumerate(["CONFIG", "DOT", "HOLD", "$RETURN", "quotes"], 2)
    ]
