"""The built-in functions. Importing a module registers those of its topic."""

from towline_core.classad.functions import (  # noqa: F401
    environments,
    kinds,
    lists,
    numbers,
    patterns,
    string_lists,
    text,
    times,
    versions,
)
from towline_core.classad.functions.forms import FORMS
from towline_core.classad.functions.registry import FUNCTIONS

__all__ = ["FORMS", "FUNCTIONS"]
