"""The built-in functions. Importing a module registers those of its topic."""

from towline_core.classad.functions import kinds
from towline_core.classad.functions.registry import FUNCTIONS

__all__ = ["FUNCTIONS", "kinds"]
