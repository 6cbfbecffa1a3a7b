"""The batch script. It carries the pilot and its token, so nodes need no installation and no shared disk."""

import base64
import os
import re
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from shlex import quote

from towline_core.site import SiteSpec
from towline_sites.adapter import Launch

_VARIABLE = re.compile(r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})", re.ASCII)
_HOME = re.compile(r"~(?:[A-Za-z_][\w.-]*)?(?:/|\Z)", re.ASCII)

# Bash runs no trap while it waits for a foreground command, and a trapped signal cuts `wait` short.
_PRELUDE = """\
set +aeuvx
SECONDS=0

towline_stop_child() { kill -TERM "$towline_child" 2>/dev/null; }

# Start a child in the background with $1, call $2 at each signal to end, and exit with the child's status.
towline_supervise() {
    local status towline_child towline_signalled=
    trap 'towline_signalled=1' TERM INT $(towline_warnings)
    "$1"
    towline_child=$!
    while true; do
        if [[ -n $towline_signalled ]]; then towline_signalled=; "$2"; fi
        wait "$towline_child"
        status=$?
        [[ -n $towline_signalled ]] || exit "$status"
    done
}
"""


@dataclass(frozen=True)
class Dialect:
    """What differs between batch systems, as bash."""

    host: str = '"$HOSTNAME"'  # a word: this node's name
    memory: str = ":"  # commands that print the bytes allocated on this node, or nothing
    warnings: tuple[str, ...] = ()  # the signals that announce the job's end, besides TERM and INT
    # These two are needed only for shapes of several nodes.
    on_each_node: str = ""  # a command that runs its arguments once on each node, giving each a copy of its input
    stop_each_node: str = ""  # a command that sends TERM to those


def batch_script(spec: SiteSpec, launch: Launch, dialect: Dialect, log: Path) -> str:
    node = _node_script(spec, launch, dialect)
    return f"#!/bin/bash\n{_log_to(log)}\n{node if launch.shape.nodes == 1 else _spread(node, dialect)}"


def _log_to(log: Path) -> str:
    """A batch system fails a job whose output file cannot be opened, so the script opens its own log."""
    folder, file = _word(str(log.parent)), _word(str(log))
    return f"if [[ -O {folder} ]] && (umask 077; : >>{file}); then exec >>{file} 2>&1; fi"


def _spread(node_script: str, dialect: Dialect) -> str:
    start = f"printf %s {quote(node_script)} | {dialect.on_each_node} /bin/bash -c 'eval \"$(</dev/stdin)\"' &"
    functions = _functions(start_nodes=start, stop_nodes=dialect.stop_each_node)
    return f"{_prelude(dialect)}{functions}\ntowline_supervise towline_start_nodes towline_stop_nodes\n"


def _node_script(spec: SiteSpec, launch: Launch, dialect: Dialect) -> str:
    shape, arguments = launch.shape, " ".join(map(_word, launch.pilot_args))
    functions = _functions(
        setup=_print(_word(spec.setup or "")),
        chosen_python=_print(_expanding(spec.python or "")),
        scratch=_print(_expanding(spec.scratch or "")),
        host=_print(dialect.host),
        walltime=_print(str(int(shape.walltime))),
        memory=_print(str(shape.memory)) if shape.memory else dialect.memory,
        exec_pilot=(
            f'exec "$towline_python" -I -S "$1/pilot.pyz" {arguments} --token-file - --scratch "$1" '
            f'--cpus {shape.cpus} ${{2:+--memory "$2"}} --gpus {shape.gpus} --walltime "$3" --host "$4"'
        ),
        token=_print(_word(launch.token)),
        zipapp=_print(quote(base64.encodebytes(launch.zipapp).decode())),
    )
    return f"{_prelude(dialect)}{functions}\n{files('towline_sites').joinpath('node.bash').read_text(encoding='utf-8')}"


def _prelude(dialect: Dialect) -> str:
    return f"{_PRELUDE}\n{_functions(warnings=' '.join(['echo', *dialect.warnings]))}"


def _functions(**bodies: str) -> str:
    return "".join(f"towline_{name}() {{\n    {body}\n}}\n" for name, body in bodies.items())


def _print(word: str) -> str:
    """printf is built in, so the word shows in no process's arguments."""
    return f"printf '%s\\n' {word}"


def _word(text: str) -> str:
    """A bash word in one line of ASCII, so that no batch command takes part of it for a directive or for binary."""
    if text.isascii() and text.isprintable():
        return quote(text)
    escaped = re.sub(rb"[^ -~]|['\\]", lambda byte: b"\\x%02x" % ord(byte[0]), os.fsencode(text))
    return f"$'{escaped.decode()}'"


def _expanding(text: str) -> str:
    """A bash word in which a leading ~, $NAME and ${NAME} expand, and everything else is plain text."""
    home = _HOME.match(text)
    word, position = (home[0], home.end()) if home else ("", 0)
    for variable in _VARIABLE.finditer(text):
        name = variable[1] or variable[2]
        word += _word(text[position : variable.start()]) + f'"${{{name}:?is used in the site file, but is not set}}"'
        position = variable.end()
    return word + (_word(text[position:]) if text[position:] or not word else "")
