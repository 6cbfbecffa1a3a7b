"""Submit under each user's own Unix account, and word the sudo rule that allows it."""

import re
from collections.abc import Sequence

from towline_sites.adapter import SiteError
from towline_sites.shell import Account, Shell
from towline_sites.shell.base import KEPT

_SECONDS = 60.0
_REFUSED = re.compile(r"^(sudo: (?!unable to resolve host).*|Sorry, user .*|.* is not in the sudoers file.*)", re.M)


def find_account(shell: Shell, user: str) -> Account:
    entry = shell.run(["getent", "passwd", "--", user], timeout=_SECONDS).stdout.strip().split(":")
    # getent takes a number for a user id.
    if len(entry) != 7 or entry[0] != user:
        raise SiteError(f"the site has no Unix account called {user}", fix="A user's name in Towline must be theirs.")
    account = Account(user, int(entry[2]), entry[5])
    if account.uid == 0 and shell.account().uid != 0:
        raise SiteError(f"Towline does not submit as {user}, who is root there")
    return account


def as_user(account: Account, prefix: str, argv: Sequence[str]) -> list[str]:
    """`prefix` starts the names of the variables that the batch system needs."""
    kept = ",".join(_kept(prefix))
    return ["sudo", "-n", "-H", f"--preserve-env={kept}", "-u", account.name, "--", *argv]


def refusal(stderr: str, site: str) -> SiteError | None:
    said = _REFUSED.search(stderr)
    return SiteError(said[0], fix=f"`towline site show {site}` gives its admin the sudo rule.") if said else None


def program_paths(shell: Shell, programs: Sequence[str]) -> dict[str, str]:
    """sudo has a PATH of its own, and its rules need whole paths."""
    paths = shell.run(["bash", "-c", 'type -P -- "$@"', "-", *programs], timeout=_SECONDS).stdout.splitlines()
    if len(paths) != len(programs):
        raise SiteError(f"cannot find all of {', '.join(programs)}", fix="Put the batch commands on the PATH.")
    return dict(zip(programs, paths, strict=True))


def rule(account: str, users: Sequence[str], paths: Sequence[str], prefix: str) -> str:
    commands = ", ".join(re.sub(r"([\\\s,:=])", r"\\\1", path) for path in paths)
    targets = ", ".join([*(map(_name, users) if users else ["ALL"]), "!#0"])
    return (
        f'Defaults:{_name(account)} env_keep += "{" ".join(_kept(prefix))}"\n'
        f"{_name(account)} ALL = ({targets}) NOPASSWD: {commands}\n"
    )


def _kept(prefix: str) -> list[str]:
    return sorted(name for name in KEPT if name.startswith(prefix))


def _name(name: str) -> str:
    """In sudoers, a word in capitals is an alias, and \\xHH stands for any character."""
    plain = r"[a-z0-9_.-]" if name.isupper() else r"[A-Za-z0-9_.-]"
    return "".join(chr(byte) if re.match(plain, chr(byte)) else f"\\x{byte:02x}" for byte in name.encode())
