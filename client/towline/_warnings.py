import warnings

from towline_wire.text import visible


class TowlineWarning(UserWarning):
    """Something went on, but perhaps not as the user meant."""


def warn(message: str) -> None:
    warnings.warn(visible(message), TowlineWarning, stacklevel=3)
