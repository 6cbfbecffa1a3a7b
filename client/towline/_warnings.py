import warnings


class TowlineWarning(UserWarning):
    """Something went on, but perhaps not as the user meant."""


def warn(message: str) -> None:
    warnings.warn(message, TowlineWarning, stacklevel=3)
