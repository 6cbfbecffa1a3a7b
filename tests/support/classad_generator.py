"""Seeded ClassAd expressions and ads: mostly well typed, so that results are seldom just ERROR, but often not."""

import json
import random

BINARY = "|| && | ^ & == != =?= =!= is isnt < <= > >= << >> >>> + - * / %".split()  # noqa: SIM905
USUAL = {"int": "+-*/%", "real": "+-*/", "bool": ["&&", "||"], "text": ["==", "<", "=?="]}
# An attribute reads only those before it, because HTCondor goes round a cycle a varying number of times.
ATTRIBUTES = {
    "a": "scalar",
    "Sizes": "list",
    "b": "scalar",
    "Gpu": "ad",
    "Cpus": "scalar",
    "Disk": "scalar",
    "n": "ad",
    "e": "scalar",
}
PREFIXES = ["", "", "", "MY.", "TARGET.", "my.", "Target.", "other.", "self."]

# Each kind of argument, with its literals.
LITERALS = {
    "int": [0, 1, 2, 3, 5, 7, 10, 63, 64, 100, 3661, 90061, -1, -2, -7],
    "natural": [0, 1, 2, 3, 4, 10, 64],
    "real": [0.0, 0.5, 1.0, 1.5, 2.5, -0.5, -2.5, 3.999, 1e-9, 1e6],
    "bool": [True, False],
    "text": ["", "a", "A", "abc", "ABC", "a b", "banana", "slot1@e1.org", "12", "2.5x", " -3", "true", 'q"\\', "_"],
    "items": [
        "",
        "a",
        "a,b",
        "A, b c",
        "b;a",
        " a ,, b ",
        ",",
        "a\tb",
        "a,;,b",
        "a, ,b;;",
        "1,2",
        "3, 1.5",
        "7 -2 1e2",
    ],
    "numbers": ["", "1", "1,2", "3, 1.5", "7 -2 1e2", "1;4", "2,x", "+5,0"],
    "delimiters": [",", ";", ", ", ",;", " ", ""],
    "version": ["1.9", "1.10", "1.2", "1.2.0", "8.9.11", "000", "00", "01", "010", "09", "0", "1a", "v2", "10", ""],
    "pattern": ["a", "^a", "a$", "(a)(n)", "(b)|(a)", "[A-Z]+", "\\d+", "a|z", "n.", "a b", "^$", "(", "a{2}", "\\bb"],
    "sound_pattern": ["a", "^A", "a$", "\\d", "a b"],
    "options": ["", "i", "I", "f", "g", "fg", "x", "ms", "?"],
    "template": ["", "x", "<\\0>", "\\1", "\\2\\1", "\\q"],
    "comparison": ["<", "<=", "==", "!=", ">", ">=", "is", "isnt", "=?="],
    "layout": ["%Y-%m-%d", "%H:%M:%S", "%a %b %e", "%j%%", "%s", ""],
    "source": ["1 + 2", "nosuch", "1 +", '"x"', "{1, 2}[1]"],
    "old_env": ["", "A=1;B=x y", "B=it's; A=", "A"],
    "new_env": ["", "A=1 B='x y'", "B=2 C='it''s'", "A='", "A"],
}
EXTREMES = ["9223372036854775807", "-9223372036854775808", "4294967296", "1e308", "-0.0", "9007199254740993"]

# The result's kind, then the arguments' kinds. `?` marks those that may be left out, and `!` those that are
# kept to plain literals, beyond which lie the differences that docs/classads.md lists.
SIGNATURES = {
    "isUndefined isError isBoolean isInteger isReal isString isList isClassAd isAbsTime isRelTime bool": "bool any",
    "int floor ceiling ceil round": "int scalar",
    "real": "real scalar",
    "string toUpper toLower": "text scalar",
    "debug": "scalar scalar",
    "pow": "int natural! int!",
    "quantize": "int natural! steps",
    "size": "int sized",
    "sum avg min max": "int list",
    "member identicalMember": "bool scalar list",
    "anyCompare allCompare": "bool comparison list scalar",
    "strcat": "text scalar? scalar? scalar?",
    "join": "text text scalar? scalar?",
    "JOIN": "text text list",
    "substr": "text text int! int!?",
    "strcmp stricmp": "int scalar scalar",
    "split": "list items delimiters?",
    "splitUserName splitSlotName": "list text",
    "versioncmp": "int version version",
    "versionLT versionLE versionEQ versionGE versionGT": "bool version version",
    "version_in_range": "bool version version version",
    "stringListSize": "int items delimiters?",
    "stringListSum stringListAvg stringListMin stringListMax": "int numbers! delimiters?",
    "stringListMember stringListIMember": "bool text items delimiters?",
    "stringListsIntersect stringListSubsetMatch stringListISubsetMatch": "bool items items delimiters?",
    "regexp": "bool pattern text options?",
    "regexpMember": "bool sound_pattern list options?",
    "stringList_regexpMember": "bool pattern items delimiters? options?",
    "regexps replace replaceAll": "text pattern text template options?",
    "interval": "text items",
    "formatTime": "text int! layout?",
    "splitTime": "ad time",
    "absTime": "time int!",
    "relTime": "time int!",
    "envV1ToV2": "text old_env",
    "mergeEnvironment": "text new_env? new_env?",
    "ifThenElse": "scalar bool scalar scalar",
    "eval": "scalar source!",
}
CALLS = [(name, *signature.split()) for names, signature in SIGNATURES.items() for name in names.split()]
UNIONS = {
    "scalar": ["int", "int", "real", "bool", "bool", "text"],
    "sized": ["text", "list", "ad"],
    "any": ["scalar"] * 6 + ["list", "ad", "time"],
}
ODD = ["undefined", "error", "nosuch", "true", "2", "2.5", '"a"', "{}", '{1, "a", 2.5}', '[b = "x"; A = 1]']


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.readable = list(ATTRIBUTES)

    def chance(self, probability):
        return self.random.random() < probability

    def case(self):
        """An expression, with the attributes of MY and of TARGET."""
        depth = self.random.randint(1, 4)
        if self.chance(0.05):
            return self.in_each_context(), self.attributes(0, share=0.6), self.attributes(0, share=0.6)
        text = self.expression("any", depth)
        if self.chance(0.02):
            text = f"eval({json.dumps(self.expression('scalar', depth))})"
        return text, self.attributes(2, share=0.6), self.attributes(2, share=0.6)

    def in_each_context(self):
        """Never inside a larger expression, nor over lists of names: there HTCondor loses track of its scope."""
        tested = self.pick([self.name("scalar"), f"{self.name('scalar')} > {self.name('scalar')}"])
        return f"{self.pick(['countMatches', 'evalInEachContext'])}({tested}, {self.records()})"

    def attributes(self, depth, share=0.1):
        """`share` is the chance of each list or nested ad."""
        outer = self.readable
        attributes = {}
        for index, (name, kind) in enumerate(ATTRIBUTES.items()):
            if self.chance(0.6 if kind == "scalar" else share):
                # HTCondor evaluates the items of a stored list in the ad that reads them, so they name nothing.
                self.readable = [] if kind == "list" else outer[:index]
                attributes[name] = self.expression(kind, self.random.randint(0, depth))
        self.readable = outer
        return attributes

    def expression(self, kind, depth):
        while kind in UNIONS:
            kind = self.pick(UNIONS[kind])
        if kind in ("list", "ad", "time", "steps"):
            return self.compound(kind, depth)
        if kind not in ("int", "real", "bool", "text"):
            return self.literal(kind)
        if depth <= 0:
            return self.name("scalar") if self.chance(0.3) else self.literal(kind)
        form = self.pick([self.call, self.call, self.call, self.operation, self.operation, self.access])
        return form(kind, depth - 1)

    def literal(self, kind):
        if self.chance(0.02):
            return self.pick(["undefined", "UNDEFINED", "error"])
        return json.dumps(self.pick(LITERALS[kind]))

    def attribute(self, kind):
        name = self.pick([name for name in self.readable if ATTRIBUTES[name] == kind] or ["nosuch"])
        return self.pick([name, name, name.upper(), name.lower()])

    def name(self, kind):
        return self.pick(PREFIXES) + self.attribute(kind)

    def compound(self, kind, depth):
        if kind == "steps":
            return self.pick(["{2, 4, 8}", "{}", "{1, 2.5}", '{1, "a"}', self.literal("natural"), self.literal("real")])
        if kind == "time":
            left, right = (f"{self.pick(['absTime', 'relTime'])}({self.literal('int')})" for _ in range(2))
            return self.pick([left, f"({left} {self.pick('+-')} {right})", f"({left} * {self.literal('natural')})"])
        if self.chance(0.3):
            return self.name(kind)
        if depth > 0 and self.chance(0.3):
            return self.call(kind, depth - 1)
        if kind == "ad":
            return self.record(depth)
        member = self.pick(["int", "int", "text", "scalar"])
        return "{" + ", ".join(self.expression(member, depth - 1) for _ in range(self.random.randint(0, 3))) + "}"

    def record(self, depth):
        attributes = self.attributes(min(1, depth - 1)) if depth > 0 else {"a": self.literal("int")}
        return "[" + "; ".join(f"{name} = {text}" for name, text in attributes.items()) + "]"

    def records(self):
        return "{" + ", ".join(self.record(1) for _ in range(self.random.randint(0, 3))) + "}"

    def call(self, kind, depth):
        fitting = [call for call in CALLS if call[1] == kind or (call[1] == "scalar" and kind in LITERALS)]
        return self.call_to(self.pick(fitting), depth)

    def call_to(self, signature, depth):
        name, _, *parameters = signature
        arguments = [self.argument(each, depth) for each in parameters if "?" not in each or self.chance(0.6)]
        if self.chance(0.01) and "list" not in parameters:
            arguments += ["1", "2", "3"]
        return f"{self.pick([name, name, name.lower()])}({', '.join(arguments)})"

    def argument(self, parameter, depth):
        kind = parameter.rstrip("!?")
        if "!" in parameter:
            return self.literal(kind)
        return self.pick(ODD) if self.chance(0.06) else self.expression(kind, depth)

    def operation(self, kind, depth):
        """Often without parentheses, so that precedence is compared too."""
        shape = self.random.random()
        if shape < 0.1:
            text = f"{self.pick('-+!~')} {self.expression('scalar', depth)}"
        elif shape < 0.2:
            text = f"{self.name('scalar')} ?: ({self.expression(kind, depth)})"
        elif shape < 0.3:
            text = f"{self.expression('bool', depth)} ? {self.expression(kind, depth)} : {self.literal(kind)}"
        else:
            operators = self.pick([BINARY, USUAL[kind]])
            text = f"{self.operand(kind, depth)} {self.pick(operators)} {self.operand(kind, depth)}"
        return f"({text})" if self.chance(0.5) else text

    def operand(self, kind, depth):
        if self.chance(0.1):
            return self.pick(ODD + EXTREMES)
        return self.expression(self.pick([kind, kind, kind, "scalar"]), depth)

    def access(self, kind, depth):
        if self.chance(0.4):
            # HTCondor cuts an index to 32 bits.
            index = self.pick(["0", "0", "1", "2", "true", '"a"', f"{self.name('scalar')} % 4"])
            return f"{self.expression('list', depth)}[{index}]"
        name = self.attribute("scalar")
        if self.chance(0.2):
            return f"{self.records()}.{name}[0]"
        ad = self.pick([self.expression("ad", depth), self.pick(["MY", "TARGET"])])
        return ad + self.pick([f".{name}", f'["{name}"]'])
