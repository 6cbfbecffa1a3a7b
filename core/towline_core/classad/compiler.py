"""Trees to closures."""

from collections.abc import Sequence

from towline_core.classad import nodes
from towline_core.classad.functions import FORMS, FUNCTIONS
from towline_core.classad.functions.convert import as_text
from towline_core.classad.lexer import ClassAdSyntaxError
from towline_core.classad.limits import CHARACTERS_PER_STEP
from towline_core.classad.nodes import Node
from towline_core.classad.operators import BINARY, UNARY
from towline_core.classad.parser import parse_tree
from towline_core.classad.scope import Code, Program, Scope, Table
from towline_core.classad.values import ERROR, UNDEFINED, Value, truth

FUNCTION_NAMES = frozenset({*FUNCTIONS, *(name for name, _ in FORMS), "ifthenelse", "eval"})

_FORM_STEPS = 8
_PARSE_STEPS_PER_CHARACTER = 10


def compile_program(tree: Node) -> Program:
    steps, height = _measure(tree)
    return Program(tree, _compile(tree), steps, height)


def _measure(node: Node) -> tuple[int, int]:
    """The steps and the depth of running a tree, apart from the programs that it runs in turn."""
    steps, height = 1, 0
    match node:
        case nodes.Literal(str(text)) | nodes.Name(text) | nodes.Select(_, text):
            steps += len(text) // CHARACTERS_PER_STEP
        case nodes.Record():
            return 1, 1
        case nodes.Call(name, arguments) if (name.lower(), len(arguments)) in FORMS:
            return _FORM_STEPS, 2
    for child in nodes.children(node):
        child_steps, child_height = _measure(child)
        steps, height = steps + child_steps, max(height, child_height)
    return steps, height + 1


def _compile(node: Node) -> Code:
    match node:
        case nodes.Literal(value):
            return lambda scope: value
        case nodes.Name(name, rooted):
            key = name.lower()
            # During a match HTCondor's root is the pair of ads, not either of them.
            return (lambda scope: UNDEFINED) if rooted else lambda scope: scope.resolve(key)
        case nodes.Select(base, name):
            return _selection(base, name.lower())
        case nodes.Subscript(base, index):
            container, position = _compile(base), _compile(index)
            return lambda scope: _subscript(container(scope), position(scope))
        case nodes.Unary(operator, operand):
            apply, code = UNARY[operator], _compile(operand)
            return lambda scope: apply(code(scope))
        case nodes.Chain(operators, operands):
            return _chain(operators, [_compile(operand) for operand in operands])
        case nodes.Conditional(condition, then, otherwise):
            return _conditional(_compile(condition), _compile(then), _compile(otherwise))
        case nodes.Call(name, arguments):
            return _call(name.lower(), arguments)
        case nodes.Group(inner):
            return _compile(inner)
        case nodes.List(items):
            codes = [_compile(item) for item in items]
            return lambda scope: [code(scope) for code in codes]
        case nodes.Record(names, values):
            table = Table(dict(zip(names, map(compile_program, values), strict=True)))
            return lambda scope: scope.nest(table)


def _selection(base: Node, key: str) -> Code:
    prefix = nodes.scope_prefix(base)
    if prefix == "my":
        return lambda scope: scope.select(key)
    if prefix == "target":
        return lambda scope: scope.target().select(key)
    code = _compile(base)
    return lambda scope: _select(code(scope), key, scope)


def _select(value: Value, key: str, scope: Scope) -> Value:
    if isinstance(value, list):
        scope.run.spend(len(value))
        return [_select(item, key, scope) for item in value]
    if type(value) is Scope:
        return value.select(key)
    return UNDEFINED if value is UNDEFINED else ERROR


def _subscript(container: Value, index: Value) -> Value:
    if isinstance(container, list) and type(index) is int:
        item: Value = container[index] if 0 <= index < len(container) else ERROR
        return item
    if type(container) is Scope and isinstance(index, str):
        return container.get(index, UNDEFINED)
    return BINARY["&"](container, index) if container is UNDEFINED or index is UNDEFINED else ERROR


def _chain(operators: Sequence[str], codes: list[Code]) -> Code:
    if operators[0] in ("&&", "||"):
        return _logical(codes, decisive=operators[0] == "||")
    if operators[0] == "?:":
        return _first_defined(codes)
    first, rest = codes[0], [(BINARY[operator], code) for operator, code in zip(operators, codes[1:], strict=True)]

    def fold(scope: Scope) -> Value:
        value = first(scope)
        for apply, code in rest:
            value = apply(value, code(scope))
        return value

    return fold


def _logical(codes: list[Code], decisive: bool) -> Code:
    """From the left, the first ERROR or decisive operand settles it. Failing that, one UNDEFINED does."""
    neutral = not decisive

    def evaluate(scope: Scope) -> Value:
        result: Value = neutral
        for code in codes:
            value = code(scope)
            if value is not neutral:
                value = truth(value)
                if value is UNDEFINED:
                    result = UNDEFINED
                elif value is not neutral:
                    return value
        return result

    return evaluate


def _first_defined(codes: list[Code]) -> Code:
    def evaluate(scope: Scope) -> Value:
        for code in codes:
            if (value := code(scope)) is not UNDEFINED:
                return value
        return UNDEFINED

    return evaluate


def _conditional(condition: Code, then: Code, otherwise: Code) -> Code:
    def evaluate(scope: Scope) -> Value:
        known = truth(condition(scope))
        return then(scope) if known is True else otherwise(scope) if known is False else known

    return evaluate


def _call(name: str, arguments: Sequence[Node]) -> Code:
    if form := FORMS.get((name, len(arguments))):
        programs = [compile_program(argument) for argument in arguments]
        return lambda scope: form(scope, *programs)
    codes = [_compile(argument) for argument in arguments]
    if name == "eval" and len(codes) == 1:
        return lambda scope: _eval(scope, codes[0](scope))
    if name == "ifthenelse" and len(codes) == 3:
        return _conditional(*codes)
    function = FUNCTIONS.get(name)
    if function is None or len(codes) not in function.arity:
        return lambda scope: ERROR
    return lambda scope: function.call(scope.run, [code(scope) for code in codes])


def _eval(scope: Scope, source: Value) -> Value:
    if source is UNDEFINED:
        return ERROR
    text = as_text(source)
    scope.run.spend(_PARSE_STEPS_PER_CHARACTER * (1 + len(text)))
    try:
        tree = parse_tree(text)
    except ClassAdSyntaxError:
        return ERROR
    return scope.execute(compile_program(tree))
