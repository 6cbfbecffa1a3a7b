"""The bounds that keep one user's expression from stalling the broker."""

MAX_LENGTH = 100_000
MAX_NESTING = 100
# Nesting summed along a chain of attribute references. A level costs up to three of Python's 1,000 frames.
MAX_DEPTH = 250
# A step is about the work of one operator.
MAX_STEPS = 100_000
CHARACTERS_PER_STEP = 32


class LimitError(Exception):
    """The evaluation is abandoned and yields ERROR. Unlike that value, this cannot be caught by `isError`."""


class Budget:
    """What one evaluation may still spend. It counts steps, not time, so that results repeat on any machine."""

    __slots__ = ("steps",)

    def __init__(self) -> None:
        self.steps = MAX_STEPS

    def spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise LimitError

    def spend_on_text(self, length: int) -> None:
        self.spend(length // CHARACTERS_PER_STEP)
