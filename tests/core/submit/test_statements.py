import pytest


def test_continued_lines_join_and_may_be_commented_out(folder):
    assert folder.args("arguments = a \\\n  # b \\\n  c\\\n  d \\\n# e\nqueue") == [["a", "cd"]]


def test_a_comment_does_not_continue(folder):
    assert folder.args("# note \\\narguments = a\nqueue") == [["a"]]


def test_a_value_may_span_lines(folder):
    assert folder.task("shell @=end\n  cd x\n  make\n@end")["args"] == ["-c", "cd x\nmake"]


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ("defined a", True),
        ("defined empty", False),
        ("! defined unset", True),
        ("defined $(a)", True),
        ("defined $(unset)", False),
        ("$(unset)", False),
        ("YES", True),
        ("0.0", False),
        ("version >= 8.1.6", True),
        ("version < 24.0", False),
        ('$(a) > 2 && "x" == "X"', True),
        ("!($(a) > 2) || true", True),
    ],
)
def test_conditions(folder, condition, holds):
    text = f"a = 3\nempty =\nif {condition}\narguments = yes\nelse\narguments = no\nendif\nqueue"
    assert folder.args(text) == [["yes" if holds else "no"]]


def test_only_the_first_true_branch_runs(folder):
    dead = "if false\n  if nonsense here\n    error : no\n  else\n    queue 5\n  endif"
    assert folder.args(f"{dead}\nelif true\n  arguments = a\nelif true\n  arguments = b\nendif\nqueue") == [["a"]]


def test_includes_start_in_the_folder_and_are_sources(folder):
    folder.write("lib/one.sub", "include : lib/two.sub")
    folder.write("lib/two.sub", "arguments = $(x)\nqueue x from list.txt")
    folder.write("list.txt", "a")
    bundle = folder.read("name = one\ninclude ifexist : none.sub\ninclude : lib/$(name).sub")
    assert bundle.parts[0].template["args"] == ["a"]
    assert bundle.sources == [folder.path / name for name in ("job.sub", "lib/one.sub", "lib/two.sub", "list.txt")]
    assert str(bundle.parts[0].origins["args"]) == "lib/two.sub:1:13"


@pytest.mark.parametrize(
    "line",
    ["include command : {}", "include : {} |", "include command into saved : {}", "queue from {} |"],
)
def test_a_command_runs_only_if_allowed(folder, line):
    text = line.format("/bin/sh -c 'echo > ran; echo queue'")
    assert "--allow-commands" in folder.error(text)
    assert not (folder.path / "ran").exists()
    assert folder.read(text, allow_commands=True).count == 1
    assert (folder.path / "ran").exists()


def test_saved_output_is_used_instead_of_the_command(folder):
    folder.write("saved", "queue 2")
    assert folder.read("include command into saved : /bin/false").count == 2


def test_a_failed_command_is_an_error(folder):
    assert "failed with status 3" in folder.error("include command : /bin/sh -c 'exit 3'", allow_commands=True)


@pytest.mark.parametrize(
    ("text", "start", "fix"),
    [
        ("qeueu 3", "job.sub:2: cannot understand 'qeueu 3'", "Did you mean queue?"),
        ("arguments a b", "job.sub:2: cannot understand", "key = value"),
        ("queue = 3", "job.sub:2: queue is not a key", "queue 10"),
        ("out-put = x", "job.sub:2: 'out-put' is not a valid name", "letters"),
        ("JOB A a.sub", "job.sub:2: cannot understand", ".dag"),
        ("output = x", "job.sub: no queue statement", "queue"),
        ("\nif true\nqueue", "job.sub:3: this if has no endif", "Add one"),
        ("endif", "job.sub:2: this endif has no if", "Remove it"),
        ("if true\nelse\nelse\nendif", "job.sub:4: this else follows an else", "last"),
        ("if true\nelse if false\nendif", "job.sub:3: 'if false' follows else", "elif"),
        ("if maybe\nendif", "job.sub:2: 'maybe' is neither true nor false", "if defined"),
        ("a @=end\nx", "job.sub:2: this value is never closed", "@end"),
        ("include : none.sub", "job.sub:2: cannot read", "Check the path"),
        ("n = 3\nerror : $(n) is too many", "job.sub:3: 3 is too many", ""),
    ],
)
def test_a_wrong_statement_is_placed_and_a_fix_offered(folder, text, start, fix):
    error = folder.error(text)
    assert error.startswith(start)
    assert fix in error.partition("\n")[2]
