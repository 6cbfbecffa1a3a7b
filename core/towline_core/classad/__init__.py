"""HTCondor's ClassAd language: parse once, then evaluate against a pair of ads."""

from towline_core.classad.expression import Ad, Expression, parse
from towline_core.classad.lexer import ClassAdSyntaxError
from towline_core.classad.printer import format_value
from towline_core.classad.values import ERROR, UNDEFINED, Value, as_number, is_true

__all__ = [
    "ERROR",
    "UNDEFINED",
    "Ad",
    "ClassAdSyntaxError",
    "Expression",
    "Value",
    "as_number",
    "format_value",
    "is_true",
    "parse",
]
