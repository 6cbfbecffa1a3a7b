"""Expand submit files that tests write, and make up seeded ones in the language that HTCondor and Towline share."""

import random
from dataclasses import dataclass
from pathlib import Path

import pytest

from towline_core.errors import InputError
from towline_core.submit import read_submit_file


@dataclass
class SubmitFolder:
    """Each text is read after a first line that sets the executable, so its own lines count from 2."""

    path: Path

    def write(self, name, content):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())

    def read(self, text, first_line="executable = run.sh", **options):
        self.write("job.sub", f"{first_line}\n{text}\n")
        return read_submit_file(Path("job.sub"), folder=self.path, **{"environ": {}, **options})

    def tasks(self, text, **options):
        return tasks_of(self.read(text, **options))

    def task(self, lines, **options):
        (task,) = self.tasks(f"{lines}\nqueue", **options)
        return task

    def args(self, text, **options):
        return [task.get("args", []) for task in self.tasks(text, **options)]

    def error(self, text, **options):
        with pytest.raises(InputError) as caught:
            self.read(text, **options)
        return str(caught.value)


def tasks_of(bundle):
    return [task for part in bundle.parts for task in part.fill(part.template)]


_PLAIN = ["a", "b7", "x.dat", "in/y.tar.gz", "/data/z.csv", "12", "0", "3", "-v", "--n=4", "é", "A_B", "d/", "null"]
_AWKWARD = ["two words", "it''s", "'q r'", "k=v", "a;b=c", "p,q", "$(m1)", "$(Process)", "$$(Name)", "#", "x\\y", '""']
_FILE_OPTIONS = ["n", "x", "nx", "p", "d", "db", "pn", "pnx", "xb", "pb", "dn", "dnx", "", "u"]


class FileMaker:
    """Makes one file from a seed. Most are valid; awkward items break some."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        # These hold for the whole file, since HTCondor lets the first task's settings show through a later one's.
        self.has_old_arguments = self.pick(True, False)
        self.variable_names = self.random.sample(["A", "B", "c", "V$(Cluster)"], self.random.randint(1, 3))

    def pick(self, *choices):
        return self.random.choice(choices)

    def some(self, make, most, least=1):
        return [make() for _ in range(self.random.randint(least, most))]

    def any_case(self, word):
        return self.pick(word, word, word.upper(), word.title())

    def reference(self):
        name = self.pick("x", "x", "y", "m1", "m2", "n", "Process", "ProcId", "Step", "ItemIndex", "Cluster", "unset")
        start = self.random.randint(-4, 4)
        return self.pick(
            f"$({self.any_case(name)})",
            f"$({self.any_case(name)})",
            f"$({name})",
            f"$({name}:{self.pick('d', '7', 'a b', '$(m1)', '')})",
            f"$F{self.pick(*_FILE_OPTIONS)}({self.pick('x', 'y', 'm1')})",
            # HTCondor gives garbage for these if the path is short or empty.
            f"$F{self.pick('dd', 'ddnx', 'nqa')}(/deep/in/a/tree.txt)",
            f"$INT({self.pick('n', 'Process', 'Step', '7/2')}{self.pick('', ',%03d', ',%x', ',n%+d')})",
            f"$REAL({self.pick('n', 'ItemIndex', '1.0/3')}{self.pick('', ',%.2f', ',%g', ',%e')})",
            f"$SUBSTR({self.pick('digits', 'Process', 'unset')},{start}{self.pick('', ',2', ',-1', ',0')})",
            f"$CHOICE(Step,{self.pick('choices', 'r, s ,t')})",
            self.pick("$ENV(SOME)", "$ENV(NONE)", "$ENV(NONE:e)", "$(DOLLAR)", "$$(Arch)", "$BASENAME(x)"),
        )

    def word(self):
        return "".join(self.some(lambda: self.pick(self.reference(), self.pick(*_PLAIN)), 2))

    def arguments(self):
        if self.has_old_arguments:
            return self.pick(" ", "  ", "\t", " \\\n  ").join(self.some(lambda: self.pick(self.word(), 'q\\"'), 4))
        return '"' + " ".join(self.some(self.quoted_word, 4)) + '"'

    def quoted_word(self):
        word = self.word()
        return self.pick(word, word, f"'{word} {self.word()}'", f"{word}''", f'""{word}""', f"'{word}''s'", "''")

    def environment(self):
        names = self.variable_names
        if self.pick(True, False):
            return self.pick(";", "; ").join(f"{name}={self.word()}" for name in names)
        return '"' + " ".join(f"{name}={self.quoted_word()}" for name in names) + '"'

    def files(self):
        return self.pick(",", ", ", " , ").join(self.some(lambda: "f" + self.word(), 3))

    def size(self):
        return self.pick("100", "1.5", "$INT(n)", "2$(Step)") + self.pick("", "K", "MB", " GB", "g", " * 2")

    def setting(self):
        key, make = self.pick(
            ("arguments", self.arguments),
            ("arguments", self.arguments),
            ("environment", self.environment),
            ("output", lambda: self.pick("o" + self.word(), "/dev/null")),
            ("error", lambda: "e" + self.word()),
            ("transfer_input_files", self.files),
            ("transfer_output_files", self.files),
            ("request_memory", self.size),
            ("request_disk", self.size),
            ("request_cpus", lambda: self.pick("2", "$(Step) + 1", "1$(Process)")),
            ("priority", lambda: self.pick("-3", "$(ItemIndex)", "$(n)")),
            ("+Label", lambda: f'"l{self.word()}l"'),
            ("m1", lambda: self.pick(*_PLAIN, "$(m1).more", "$(Process)")),
            ("m2", lambda: self.pick("", "$(m1)$(x)", "$(m2:first)+", "two words")),
            ("n", lambda: self.pick("4", "$(Process) + 1", "2 * ($(Step) + $(Process))", "7.9", "1$(Step)")),
        )
        return f"{self.pick('', ' ', chr(9))}{self.any_case(key)}{self.pick('=', ' = ', '   =  ')}{make()}"

    def statement(self):
        if self.random.random() > 0.15:
            return self.pick(self.setting(), self.setting(), self.setting(), "", "# a comment")
        conditions = ["defined m2", "! defined m1", "true", "no", "0", "version >= 9.0", "version < 8.1", "$(unset)"]
        lines = [f"if {self.pick(*conditions)}", self.statement()]
        lines += self.pick([], [f"elif {self.pick(*conditions)}", self.statement()])
        return "\n".join([*lines, *self.pick([], ["else", self.statement()]), "endif"])

    def settings(self):
        start = ["executable = /bin/true", "n = 1", "m1 = m", "digits = 0123456", "choices = p, q,r"]
        return "\n".join([*start, *self.some(self.statement, 14, 6)])

    def rows(self):
        awkward = self.pick([], [], _AWKWARD)
        return self.some(lambda: self.pick(*_PLAIN) + self.pick(",", ", ", " ") + self.pick(*_PLAIN, *awkward), 4)

    def queue(self):
        head = f"{self.any_case('queue')} {self.pick('', '', '2 ', '1+2 ')}"
        cut = self.pick("", "", "", "[:2] ", "[::2] ", "[-1:] ")
        if self.pick(True, False):
            return f"{head}x,y from {cut}(\n" + "\n".join(self.rows()) + "\n)"
        words = self.pick(", ", " ").join(self.some(lambda: self.pick(*_PLAIN), 4))
        return f"{head}x, y {self.any_case('in')} {cut}" + self.pick(words, f"({words})", f"(\n{words}\n)")

    def file(self):
        more = self.pick([], [], [self.setting(), self.queue()])
        return "\n".join([self.settings(), self.queue(), *more]) + "\n"
