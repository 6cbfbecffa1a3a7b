"""Run the commands of a survey."""

from towline_sites.adapter import OutageError, SiteError
from towline_sites.shell import Shell

_SECONDS = 60.0


def answer(shell: Shell, *argv: str) -> str:
    result = shell.run(argv, timeout=_SECONDS)
    if result.status:
        raise SiteError(result.complaint, fix="Try again, or write the site file yourself.")
    return result.stdout


def optional_answer(shell: Shell, *argv: str) -> str:
    """For what only improves a draft, and what some clusters do not tell."""
    try:
        return answer(shell, *argv)
    except OutageError:
        raise
    except SiteError:
        return ""
