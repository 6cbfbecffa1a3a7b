"""Tokens to a syntax tree, by recursive descent."""

from towline_core.classad import nodes
from towline_core.classad.hints import unexpected
from towline_core.classad.lexer import CONSTANTS, ClassAdSyntaxError, Token, tokenize
from towline_core.classad.limits import MAX_LENGTH, MAX_NESTING
from towline_core.classad.nodes import Node
from towline_core.classad.printer import format_tree
from towline_core.classad.values import INT_MAX, INT_MIN

_LOOSEST_FIRST = ("||", "&&", "|", "^", "&", "== != =?= =!=", "< <= > >=", "<< >> >>>", "+ -", "* / %")
_PRECEDENCE = {operator: level for level, row in enumerate(_LOOSEST_FIRST) for operator in row.split()}
# Printing lengthens a text by less than this factor. The worst case is 1e15, which is written out.
_MOST_GROWTH = 5


def parse_tree(text: str, old_syntax: bool = False) -> Node:
    if len(text) > MAX_LENGTH:
        raise _too_long()
    parser = _Parser(tokenize(text, old_syntax))
    tree = parser.expression()
    parser.expect("end", "an operator")
    # Postfix and binary operators deepen the tree without deepening the parser's recursion.
    if sum(1 for _ in nodes.levels(tree)) > MAX_NESTING:
        raise _too_deep(0)
    # What is accepted here must be accepted again once printed, as it is on its way to the broker.
    if len(text) * _MOST_GROWTH > MAX_LENGTH and len(format_tree(tree)) > MAX_LENGTH:
        raise _too_long()
    return tree


def _too_long() -> ClassAdSyntaxError:
    cause = f"the expression is longer than {MAX_LENGTH:,} characters, counting a space around each operator"
    return ClassAdSyntaxError(cause, fix='To test many values, write stringListMember(Name, "a,b,c").')


def _too_deep(offset: int) -> ClassAdSyntaxError:
    cause = f"the expression is nested more than {MAX_NESTING} levels deep"
    return ClassAdSyntaxError(cause, offset, fix="Drop parentheses: a chain of && or || may have any length.")


class _Parser:
    def __init__(self, tokens: list[Token]) -> None:
        self.tokens = tokens
        self.index = 0
        self.depth = 0

    @property
    def next(self) -> Token:
        return self.tokens[self.index]

    def take(self) -> Token:
        self.index += 1
        return self.tokens[self.index - 1]

    def accept(self, kind: str) -> bool:
        found = self.next.kind == kind
        self.index += found
        return found

    def expect(self, kind: str, wanted: str) -> Token:
        if self.next.kind != kind:
            raise unexpected(self.tokens, self.index, wanted)
        return self.take()

    def descend(self) -> None:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise _too_deep(self.next.offset)

    def expression(self) -> Node:
        self.descend()
        node = self.binary(0)
        if self.accept("?"):
            then = self.expression()
            self.expect(":", "the : that goes with ?")
            node = nodes.Conditional(node, then, self.expression())
        self.depth -= 1
        return node

    def binary(self, loosest: int) -> Node:
        node = self.unary()
        while (level := _PRECEDENCE.get(self.next.kind, -1)) >= loosest:
            operators, operands = [], [node]
            self.descend()
            while _PRECEDENCE.get(self.next.kind) == level:
                operators.append(self.take().kind)
                operands.append(self.binary(level + 1))
            self.depth -= 1
            node = nodes.Chain(tuple(operators), tuple(operands))
        return node

    def unary(self) -> Node:
        # A minus sign is part of the number after it, except in -0, which would lose it when printed.
        signed = self.at_negative_number() and self.tokens[self.index + 1].text != "0"
        if self.next.kind in ("-", "+", "!", "~") and not signed:
            self.descend()
            node = nodes.Unary(self.take().kind, self.unary())
            self.depth -= 1
            return node
        # HTCondor binds ?: tighter than any other operator: `1 + a ?: 2` adds 1 to either.
        operands = [self.postfix(self.primary())]
        while self.accept("?:"):
            operands.append(self.postfix(self.primary()))
        return nodes.Chain(("?:",) * (len(operands) - 1), tuple(operands)) if len(operands) > 1 else operands[0]

    def postfix(self, node: Node) -> Node:
        while True:
            if self.accept("."):
                node = nodes.Select(node, self.expect("name", "an attribute's name").text)
            elif self.accept("["):
                node = nodes.Subscript(node, self.expression())
                self.expect("]", "]")
            else:
                return node

    def primary(self) -> Node:
        if self.next.kind == "name":
            name = self.take().text
            return nodes.Call(name, self.items(")", (",", ";"))) if self.accept("(") else nodes.Name(name)
        if self.accept("("):
            inner = self.expression()
            self.expect(")", ")")
            return nodes.Group(inner)
        if self.accept("{"):
            return nodes.List(self.items("}", (",",)))
        if self.accept("["):
            return self.record()
        if self.accept("."):
            return nodes.Name(self.expect("name", "an attribute's name").text, rooted=True)
        return self.literal()

    def literal(self) -> nodes.Literal:
        if self.next.kind == "number" or self.at_negative_number():
            return nodes.Literal(self.number())
        if self.next.kind == "constant":
            return nodes.Literal(CONSTANTS[self.take().text.lower()])
        pieces = [self.expect("string", "a value").text]
        while self.next.kind == "string":
            pieces.append(self.take().text)
        return nodes.Literal("".join(pieces))

    def at_negative_number(self) -> bool:
        return self.next.kind == "-" and self.tokens[self.index + 1].kind == "number"

    def number(self) -> int | float:
        sign = "-" if self.accept("-") else ""
        _, digits, offset = self.take()
        if not digits.isdigit():
            return float(sign + digits)
        if digits.startswith("0") and digits != "0":
            fix = "Drop the zero. If this is text, put it in double quotes."
            raise ClassAdSyntaxError("an integer cannot start with 0", offset, fix=fix)
        if len(digits) > len(str(INT_MAX)) or not INT_MIN <= int(sign + digits) <= INT_MAX:
            fix = "Add .0 to make it a real number. If this is text, put it in double quotes."
            raise ClassAdSyntaxError("the integer does not fit in 64 bits", offset, fix=fix)
        return int(sign + digits)

    def items(self, closer: str, separators: tuple[str, ...]) -> tuple[Node, ...]:
        if self.accept(closer):
            return ()
        items = [self.expression()]
        while self.next.kind in separators:
            self.take()
            items.append(self.expression())
        self.expect(closer, f"a comma or {closer}")
        return tuple(items)

    def record(self) -> nodes.Record:
        entries: dict[str, tuple[str, Node]] = {}
        while not self.accept("]"):
            if self.accept(";"):
                continue
            name = self.expect("name", "an attribute's name or ]").text
            self.expect("=", "=")
            spelling = entries[name.lower()][0] if name.lower() in entries else name
            entries[name.lower()] = spelling, self.expression()
            if self.next.kind != "]":
                self.expect(";", "; or ]")
        return nodes.Record(tuple(name for name, _ in entries.values()), tuple(node for _, node in entries.values()))
