"""Seeded submit files that use every corner of the language, and are then damaged."""

from support.submit_files import FileMaker
from towline_core.submit.keys import ALL_SPELLINGS, KNOWN

_KEYS = sorted({*KNOWN, *ALL_SPELLINGS})
_COMMON_KEYS = ["universe", "docker_image", "container_image", "+SingularityImage", "request_gpus", "require_gpus"]
_COMMON_KEYS += ["requirements", "request_fpga", "getenv", "shell", "retry_until", "transfer_output_remaps", "sites"]
_VALUES = [
    *("true", "no", "docker", "1", "-1", "1e999", "2h", "4GB, 8GB", '"a = b; c = d"', "a:2, b", "!H*, S*", "undefined"),
    *('Memory > 4 && regexp("a\\d", Name)', "$$([1 + Cpus])", '"$(x)"', "$(y)", "$(Step)", "{1, 2}", "[a = 1]", "1/0"),
    *("$RANDOM_INTEGER(1,9,2)", "$RANDOM_CHOICE(choices)", "$EVAL(n)", "$STRING(x,%5s)", "$($(x))", "$Ffq(x)"),
]
_STATEMENTS = [
    *("include : more.sub", "include ifexist : none", "include : job.sub", "include command : true", "warning : $(n)"),
    *("queue x,y from list.txt", "queue from csv list.txt", "queue y from csv [1:] list.txt", "queue x from list.txt"),
    *("queue from table(sep=;) list.txt", "queue from csv (\nx,y\n1,2\n)", "queue x matching files *.sub", "queue 0"),
    *("m1 @=end\na\nb\n@end", "m1 +,= z", "m1 = $Fn(m1)", "-Label =", "if $(n) > 0\nendif", "queue 3"),
]
_SPLINTERS = [
    *"$()[]{}\"'\\,;:=#|*?%+-.@! \t\n\r\0\x1f\ufeff\u00a0\u201c\u0663\u00b2\u0130\u2028",
    *("$(", "$$(", "$$([", "])", "$INT(", "$F(", "\\\n", "queue", " in ", " from ", "if ", "endif", "MY.", "%s", "%*d"),
    *("9" * 30, "9" * 5000, "(" * 300, "$(" * 300, "$(m1" * 150 + ")" * 150, " " * 3000, "a" * 5000, "a/" * 3000),
]


def damaged_files(seed):
    """The contents of job.sub and of the files that it may name."""
    maker = FileMaker(seed)
    extra = maker.some(lambda: _extra_line(maker), 5, 0)
    separator = maker.pick(",", ",", ";", "\t")
    texts = {
        "job.sub": "\n".join([maker.settings(), *extra, maker.queue()]),
        "more.sub": maker.statement(),
        "list.txt": "\n".join(["x,y", *maker.rows()]).replace(",", separator),
    }
    return {name: _encoded(_damaged(text, maker), maker) for name, text in texts.items()}


def _extra_line(maker):
    key = maker.pick(*maker.pick(_KEYS, _COMMON_KEYS))
    return maker.pick(f"{key} = {maker.pick(*_VALUES)}", f"{key} = {maker.pick(*_VALUES)}", maker.pick(*_STATEMENTS))


def _damaged(text, maker):
    for _ in range(maker.pick(0, 0, 1, 1, 2, 6)):
        # Most damage goes near the end, where the rarer statements are.
        start = maker.random.randint(maker.pick(0, max(0, len(text) - 200)), len(text))
        end = start + maker.pick(0, 0, 1, 4, 30)
        text = text[:start] + maker.pick("", maker.pick(*_SPLINTERS), text[start:end] * 2) + text[end:]
    return text


def _encoded(text, maker):
    return text.encode(maker.pick(*["utf-8"] * 30, "utf-8-sig", "utf-16", "utf-16-le", "latin-1"), errors="replace")
