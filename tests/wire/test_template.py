from towline_wire.template import INDEX, compile_template, list_hole, text_hole, value_hole, varies


def test_each_kind_of_hole():
    template = {"args": ["-n", text_hole(["out.", INDEX, ".", 0]), list_hole(1)], "cpus": value_hole(2), "same": [1]}
    assert compile_template(template)(7, ["txt", ["a", "b"], 4]) == {
        "args": ["-n", "out.7.txt", "a", "b"],
        "cpus": 4,
        "same": [1],
    }


def test_text_and_items_are_never_interpreted():
    assert compile_template(text_hole(["{0} {", 0, "}"]))(1, ["{1[0]} $(x) a b"]) == "{0} {{1[0]} $(x) a b}"


def test_text_without_a_column_is_constant():
    assert text_hole(["a", "b"]) == "ab"
    assert not varies({"env": {"$": "1", "A": "2"}})
