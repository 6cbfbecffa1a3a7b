"""`towline graph`'s text, DOT and JSON."""

import pytest

from support.dags import jobs, read
from towline_core.dag.drawing import Drawing


def test_a_small_dag_shows_each_node_with_its_parents_and_state(tmp_path):
    dag = read(tmp_path, jobs('A B q"C D') + 'PARENT A CHILD B q"C\nPARENT B q"C CHILD D\nRETRY B 2\nFINAL F f')
    drawing = Drawing(dag, {"A": "done", "B": "failed", 'q"C': "active", "D": "waiting", "F": "waiting"})
    assert list(drawing.text()) == [
        "top.dag: 5 nodes in 3 steps",
        "1      A    done",
        "2      B    failed   after A  [RETRY 2]",
        '       q"C  active   after A',
        '3      D    waiting  after B, q"C',
        "FINAL  F    waiting",
    ]
    dot = list(drawing.dot())
    assert '  n2 [label="q\\"C\\nactive", fillcolor=gold];' in dot
    assert [line.strip() for line in dot if "->" in line] == ["n0 -> n1;", "n0 -> n2;", "n1 -> n3;", "n2 -> n3;"]
    document = drawing.document()
    assert document["nodes"][3] == {"name": "D", "step": 3, "after": [1], "state": "waiting"}
    assert document["links"] == [["A"], ["B", 'q"C']]


def test_a_wide_dag_is_summarised_unless_all_is_asked_for(tmp_path):
    aligns, sorts = (" ".join(f"{word}_{n}" for n in range(400)) for word in ("align", "sort"))
    dag = read(tmp_path, jobs(f"{aligns} {sorts} merge") + f"PARENT {aligns} CHILD {sorts}\nPARENT {sorts} CHILD merge")
    assert list(Drawing(dag, {}).text())[1:] == [
        "1  align_* (400)",
        "2  sort_* (400)   after align_*",
        "3  merge          after sort_*",
    ]
    assert sum("->" in line for line in Drawing(dag, {}).dot()) == 2
    assert sum("->" in line for line in Drawing(dag, {}, whole=True).dot()) == 1200
    assert list(Drawing(dag, {}, whole=True).text())[-1].endswith("after sort_0, sort_1, sort_2, sort_3 and more")


def test_the_middle_of_a_long_chain_is_left_out(tmp_path):
    dag = read(tmp_path, "".join(f"JOB n{n} n\nPARENT n{n} CHILD n{n + 1}\n" for n in range(599)) + "JOB n599 n")
    lines = list(Drawing(dag, {}).text())
    assert (len(lines), lines[50].split(), lines[-1].split()[:2]) == (61, ["...", "541", "more"], ["600", "n599"])
    assert sum("->" in line for line in Drawing(dag, {}).dot()) == 70


def test_boxes_follow_their_parents_and_the_final_one_follows_the_last(tmp_path):
    dag = read(tmp_path, jobs("D C B A E") + "FINAL F job.sub\nPARENT A CHILD B C\nPARENT B C CHILD D\n")
    boxes = Drawing(dag, {}).boxes(40)
    after = {box.title: {boxes[parent].title for parent in box.after} for box in boxes}
    assert after == {"A": set(), "E": set(), "B": {"A"}, "C": {"A"}, "D": {"B", "C"}, "FINAL F": {"D", "E"}}


@pytest.mark.parametrize("links", ["", "PARENT n{0} CHILD n{1}\n"], ids=["wide", "deep"])
def test_few_boxes_hold_each_node_of_a_large_dag_once(tmp_path, links):
    names = [f"n{number}" for number in range(1000)]
    text = jobs(" ".join(names)) + "FINAL F job.sub\n" + "".join(links.format(n, n + 1) for n in range(999))
    boxes = Drawing(read(tmp_path, text), {}).boxes(40)
    assert len(boxes) <= 40 and [node for box in boxes for node in box.nodes] == [*names, "F"]
    assert [box.after for box in boxes[1:]] == [[place] for place in range(len(boxes) - 1)]
