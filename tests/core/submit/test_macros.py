import pytest


def expanded(folder, text, **options):
    lines = "file = /a/b/c.tar.gz\nn = 2\nhalf = $(n) / 4.0\nlist = p, q ,r\nempty =\nname = n"
    return folder.task(f"{lines}\noutput = <{text}>", **options)["stdout"][1:-1]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$(N)$(unset)", "2"),
        ("$(unset:a b) $(empty:c) $(n:d) $(unset:$(n))", "a b c 2 2"),
        ("$($(name))", "2"),
        ("$(DOLLAR)(n) $(ls -l) $HOME $OTHER(n) $(n", "$(n) $(ls -l) $HOME $OTHER(n) $(n"),
        ("$$(Arch) $$(Name:$(n)) $$([Cpus * $(n)])", "$$(Arch) $$(Name:2) $$([Cpus * 2])"),
        ("$INT(n,%03d) $INT(7.9) $INT(-7.9) $INT(010) $INT(255,%#x) $INT($(n) + 1)", "002 7 -7 10 0xff 3"),
        ("$REAL(half) $REAL(n) $REAL(n,%.2f) $REAL(n,%g)", "0.5 2 2.00 2.0"),
        ("$CHOICE(n,list) $CHOICE(1, x, y)", "r y"),
        ("$SUBSTR(file,-2) $SUBSTR(file,1,3) $SUBSTR(file,5,-3) [$SUBSTR(unset,1)]", "gz a/b c.tar []"),
        ("$Fp(file) $Fpb(file) $Fd(file) $Fdb(file) $Fdd(file)", "/a/b/ /a/b b/ b a/b/"),
        ("$Fn(file) $Fx(file) $Fxb(file) $Fnx(file) $Fpn(file)", "c.tar .gz gz c.tar.gz /a/b/c.tar"),
        ("$Fqn(file) $Fqan(file) $Fw(file) $Fn(plain.txt)", "\"c.tar\" 'c.tar' \\a\\b\\c.tar.gz plain"),
        ("$BASENAME(file) $BASENAME(file, .tar.gz) $DIRNAME(file)", "c.tar.gz c /a/b/"),
        ('$EVAL(1 < 2) $EVAL(strcat("a", 1)) $STRING("x",%3s)', "true a1   x"),
        ("$(Cluster).$(Process) $(JobId) $(SUBMIT_FILE)", "1.0 1.0 job.sub"),
    ],
)
def test_references_expand(folder, text, expected):
    assert expanded(folder, text) == expected


def test_env_reads_the_given_environment(folder):
    assert expanded(folder, "$ENV(A) $ENV(B:b) $ENV(C)", environ={"A": "a"}) == "a b UNDEFINED"


def test_full_path_starts_in_the_folder(folder):
    assert expanded(folder, "$Ff(x.txt)") == f"{folder.path}/x.txt"


def test_macros_expand_at_the_queue_statement(folder):
    assert folder.args("arguments = $(a)\na = 1\nqueue\na = 2\nqueue") == [["1"], ["2"]]


def test_a_macro_can_build_on_its_old_value(folder):
    text = "a = $(a:x)1\na = $(A)2\na += 3\na +,= 4\nf = d/e.txt\nf = $Fn(f)\narguments = $(a) $(f)\nqueue"
    assert folder.args(text) == [["x12", "3,4", "e"]]


def test_random_values_are_drawn_for_each_task(folder):
    drawn = folder.args("arguments = $RANDOM_INTEGER(0,10,5) $RANDOM_CHOICE(a, b)\nqueue 300")
    assert {number for number, _ in drawn} == {"0", "5", "10"}
    assert {letter for _, letter in drawn} == {"a", "b"}


def test_items_may_hold_and_name_macros(folder):
    text = "a = 1\nb = 2\narguments = $(x) $($(y))\nqueue x,y from (\n$(a) b\n$(Process)! a\n)"
    assert folder.args(text) == [["1", "2"], ["1!", "1"]]


def test_the_number_is_noted_only_when_read(folder):
    assert not folder.read("unused = $(Cluster)\nqueue").reads_number
    bundle = folder.read("output = $(ClusterId)\nqueue", number=7)
    assert bundle.reads_number
    assert bundle.parts[0].template["stdout"] == "7"


def test_the_file_overrides_the_command_line_and_says_so(folder):
    bundle = folder.read(
        "a = file\nb = $(b:no)\narguments = $(a) $(b)\nqueue $(n)", macros={"a": "1", "b": "2", "n": "3"}
    )
    assert (bundle.count, bundle.parts[0].template["args"]) == (3, ["file", "2"])
    assert bundle.warnings == ["job.sub:2: this line overrides the command line's a; $(a:default) would keep it"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("$INT(word)", "in '$INT(word)': 'word' is not a number"),
        ("$INT(1,%s)", "'%s' is not a format"),
        ("$INT(1,%99999d)", "wider than the limit"),
        ("$CHOICE(Process,a,b)", "there is no choice 2"),
        ("$CHOICE(0,unset)", "no list to choose from"),
        ("$SUBSTR(a)", "the start is missing"),
        ("$RANDOM_INTEGER(5,1)", "the range is empty"),
    ],
)
def test_a_wrong_call_is_named(folder, text, message):
    error = folder.error(f"output = {text}\nqueue 3")
    assert error.startswith("job.sub:2:10: ")
    assert message in error
