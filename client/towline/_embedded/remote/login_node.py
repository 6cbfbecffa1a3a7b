"""Run Towline's own modules on a login node, bringing Towline there first if need be."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from importlib import metadata, resources
from typing import Any

from towline._embedded.remote import installer, parcel
from towline_core.errors import TowlineError
from towline_core.site import SiteSpec
from towline_sites.shell import SshShell
from towline_sites.shell.local import kill, send
from towline_sites.shell.words import expanding, word
from towline_wire.units import format_size

_SURVEY_SECONDS = 300.0
_AFTER_SETUP = "=towline-setup="
# Our own version comes first, since only that can use the libraries that are installed here. `-P` fails before 3.11.
_SEARCH = """
survey() {{ "$1" -P -c {source} survey {arguments} </dev/null 2>/dev/null; }}
search() {{
    local program python said
    if program=$(type -P towline) && read -r python <"$program" && said=$(survey "${{python#??}}") &&
        [[ $said == *'"command": ['* ]]; then printf '%s\\n' "$said"; exit; fi
    for python in "$(printf %s {chosen})" python3.{minor} python3 python3.{{20..11}} python; do
        survey "$python" && exit
    done 2>/dev/null
}}
search; echo {after_setup}; {setup}; search; exit
"""
_SETUP = """{{
    for file in /etc/profile.d/*{{modules,lmod}}*.sh; do type module || . "$file"; done >/dev/null 2>&1
    eval {lines}; set +aeuvx; cd /
}} </dev/null >&2"""


class LoginNode:
    def __init__(self, spec: SiteSpec, tell: Callable[[str], None]) -> None:
        assert spec.ssh
        self.shell = SshShell(spec.ssh, spec.ssh_options)
        self.name = spec.ssh
        self._spec = spec
        self._tell = tell
        self._preamble = ":"  # what the Python that was found needs before it can start
        self._python: list[str] = []

    @property
    def folder(self) -> str:
        return f"{self.shell.account().home}/.towline"

    def prepare(self) -> None:
        self.shell.log_in()
        own = installer.own_files()
        found = self._survey(installer.digest_of(own))
        self._python = found["command"] or self._install(found, own)

    def start_module(self, module: str, args: Sequence[str], *, on_host: str | None = None) -> subprocess.Popen[bytes]:
        """`on_host` is another login node, which shares this one's home."""
        idle_exit = os.environ.get("TOWLINE_IDLE_EXIT")
        settings = [f"TOWLINE_IDLE_EXIT={idle_exit}"] if idle_exit else []
        process = self._start_bash(on_host)
        send(process, self._launch([*self._python, "-m", module, *args], settings))
        return process

    def _start_bash(self, on_host: str | None = None) -> subprocess.Popen[bytes]:
        return self.shell.start(
            ["ssh", "-T", "-oBatchMode=yes", "--", on_host, "bash -s"] if on_host else ["bash", "-s"]
        )

    def _launch(self, argv: Sequence[str], settings: Sequence[str] = ()) -> bytes:
        """One statement, after which bash leaves the rest of its input to the command."""
        exports = "".join(f"export {word(setting)}; " for setting in settings)
        return f"{{ {self._preamble}; {exports}exec {' '.join(map(word, argv))}; }}\n".encode()

    def _survey(self, digest: str) -> Any:
        setup = _SETUP.format(lines=word(self._spec.setup)) if self._spec.setup else ":"
        script = _SEARCH.format(
            source=word(_installer_source()),
            arguments=" ".join(map(word, (f"{self.folder}/programs", metadata.version("towline"), digest))),
            chosen=expanding(self._spec.python or ""),
            minor=sys.version_info.minor,
            after_setup=_AFTER_SETUP,
            setup=setup,
        )
        result = self.shell.run(["bash", "-s"], timeout=_SURVEY_SECONDS, stdin=f"{{{script}}}\n")
        found = answer_in(result.stdout)
        if found is None:
            said = f" Its last words were: {last_line(result.stderr)}" if result.stderr.strip() else ""
            fix = (
                "In the site file, load one in setup or name it as python. Or use --site, which needs only Python 3.9."
            )
            raise TowlineError(f"found no Python 3.11 or later on {self.name}, which a broker needs.{said}", fix=fix)
        if "error" in found:
            raise self._unwritable(found["error"])
        if _AFTER_SETUP in result.stdout:
            self._preamble = setup
        return found

    def _install(self, found: dict[str, str], own: dict[str, bytes]) -> list[str]:
        if found["interface"] == installer.binary_interface():
            packed = parcel.pack(own, with_libraries=True)
            self._tell(f"Copying Towline and its libraries to {self.name}, once ({format_size(len(packed))}).")
            if "command" in (answer := self._send(found, packed)):
                return list(answer["command"])
            self._tell(f"The copy does not suit {self.name}: {answer['unfit']}")
        self._tell(f"Copying Towline to {self.name}, once. Its pip installs the libraries, which may take minutes.")
        if "command" in (answer := self._send(found, parcel.pack(own, with_libraries=False), *parcel.requirements())):
            return list(answer["command"])
        fix = (
            f"Give the pip of {found['python']} a package index or a proxy, in ~/.config/pip/pip.conf there. "
            "Or install this same Towline there, with `towline` on the PATH."
        )
        raise TowlineError(f"cannot install Towline on {self.name}: {answer['unfit']}", fix=fix)

    def _send(self, found: dict[str, str], packed: bytes, *requirements: str) -> Any:
        argv = [found["python"], "-P", "-c", _installer_source(), "install", found["folder"], *requirements]
        with self._start_bash() as process:
            try:
                stdout, stderr = process.communicate(self._launch(argv) + packed)
            finally:
                kill(process)
        answer = answer_in(stdout.decode(errors="replace"))
        if answer is None:
            cause = f"the copy to {self.name} broke off: {last_line(stderr.decode(errors='replace'))}"
            raise TowlineError(cause, fix="The same command tries again.")
        if "error" in answer:
            raise self._unwritable(answer["error"])
        return answer

    def _unwritable(self, error: str) -> TowlineError:
        fix = f"Check your quota there, and that you can write to {self.folder}."
        return TowlineError(f"cannot install Towline on {self.name}: {error}", fix=fix)


def answer_in(output: str) -> Any:
    """None if there is none."""
    _, _, rest = output.partition(installer.ANSWER)
    line, is_whole, _ = rest.partition("\n")
    return json.loads(line) if is_whole else None


def last_line(output: str) -> str:
    return output.strip().rpartition("\n")[2] or "nothing was said"


def _installer_source() -> str:
    return resources.files(__package__).joinpath("installer.py").read_text(encoding="utf-8")
