"""Real HTCondor's answers. It runs in a child process, because some expressions crash it."""

import json
import os
import subprocess
import sys
from datetime import datetime, timedelta

from towline_core.classad import ERROR, UNDEFINED

NO_ANSWER = "no answer"
SYNTAX_ERROR = "syntax error"


def describe(value):
    """A value of ours in the oracle's form, which tells `true`, `1` and `1.0` apart."""
    if value is UNDEFINED or value is ERROR:
        return value.value
    if isinstance(value, list):
        return [describe(item) for item in value]
    if isinstance(value, dict):
        return {name.lower(): describe(item) for name, item in value.items()}
    if isinstance(value, datetime):
        return f"instant {int(value.timestamp())}"
    if isinstance(value, timedelta):
        return f"duration {int(value.total_seconds())}"
    return f"{type(value).__name__} {value!r}"


def ask_htcondor(cases):
    """An answer for each (expression, my, target). The ads map names to the text of expressions."""
    answers = []
    while len(answers) < len(cases):
        child = subprocess.run(
            [sys.executable, __file__],
            input=json.dumps(cases[len(answers) :]),
            capture_output=True,
            text=True,
            env={**os.environ, "CONDOR_CONFIG": "/dev/null"},
            timeout=240,
        )
        assert child.returncode <= 0, child.stderr
        answers += map(json.loads, child.stdout.splitlines())
        if child.returncode:
            answers.append(NO_ANSWER)
    return answers


def _serve():
    # Without htcondor2, a bare name never reaches TARGET and the stringList functions are missing.
    import classad2
    import htcondor2  # noqa: F401

    def answer(text, my, target):
        def evaluate(source):
            return classad2.ExprTree(source).eval(my, target)

        def read(source, depth=0):
            """Lists and ads come back unevaluated, so each of their parts is asked for in turn."""
            if depth > 6:
                raise RecursionError
            if evaluate(f"isList({source})"):
                return [read(f"({source})[{index}]", depth + 1) for index in range(evaluate(f"size({source})"))]
            if evaluate(f"isRelTime({source})"):
                return f"duration {evaluate(f'int({source})')}"
            if evaluate(f"isAbsTime({source})"):
                return f"instant {evaluate(f'int({source})')}"
            value = evaluate(source)
            if isinstance(value, classad2.ClassAd):
                return {name.lower(): read(f"({source}).'{name}'", depth + 1) for name in value}
            return value.name.lower() if isinstance(value, classad2.Value) else describe(value)

        try:
            classad2.ExprTree(text)
        except classad2.ClassAdException:
            return SYNTAX_ERROR
        try:
            return read(text)
        except (classad2.ClassAdException, RecursionError, UnicodeError):
            return NO_ANSWER

    def ad(attributes):
        return classad2.ClassAd("[" + ";".join(f"{name} = {text}" for name, text in attributes.items()) + "]")

    for text, my, target in json.load(sys.stdin):
        print(json.dumps(answer(text, ad(my), ad(target))), flush=True)


if __name__ == "__main__":
    _serve()
