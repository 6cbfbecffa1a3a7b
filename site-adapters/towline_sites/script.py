"""The batch script. It carries the pilot and its token, so nodes need no installation and no shared disk."""

import base64
import json
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from shlex import quote

from towline_core.site import SiteSpec
from towline_sites.adapter import Launch
from towline_sites.shell.words import expanding, word

# Bash runs no trap while it waits for a foreground command, and a trapped signal cuts `wait` short.
_PRELUDE = """\
set +aeuvx
SECONDS=0

towline_stop_child() { kill -TERM "$towline_child" 2>/dev/null; }

# Start a child in the background with $1, call $2 at each signal to end, and exit with the child's status.
towline_supervise() {
    local status towline_child= towline_signalled= towline_stop=$2
    # The trap itself passes it on, since one that ran just before `wait` would not cut that short.
    trap 'towline_signalled=1; [[ -z $towline_child ]] || "$towline_stop"' TERM INT $(towline_warnings)
    "$1"
    towline_child=$!
    [[ -z $towline_signalled ]] || "$towline_stop"
    while true; do
        towline_signalled=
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
    fetch_zipapp: str = ""  # commands that print the pilot in base64, where the script may not be large enough for it
    # These two are needed only for shapes of several nodes.
    on_each_node: str = ""  # a command that runs its arguments once on each node, giving each a copy of its input
    stop_each_node: str = "towline_stop_child"  # a command that sends TERM to those
    spreads_by_python: bool = False  # if so, `on_each_node` is the source of a Python program that needs no arguments


def batch_script(spec: SiteSpec, launch: Launch, dialect: Dialect, log: Path | None = None) -> str:
    """A bash script that runs the allocation's pilots. It holds the token, so it must never be an argument."""
    node = _node_script(spec, launch, dialect)
    body = node if launch.shape.nodes == 1 else _spread(spec, node, dialect)
    return f"#!/bin/bash\n{_log_to(log) if log else ''}\n{body}"


def errand_script(spec: SiteSpec, zipapp: bytes, arguments: str) -> str:
    """For `bash -s` on a gateway: run the zipapp with these bash words, and leave it the rest of the input."""
    functions = _functions(
        **_site_values(spec),
        zipapp=_carried(zipapp),
        errand=f'"$towline_python" -I -S "$towline_folder/pilot.pyz" {arguments}',
    )
    return f"{{\n{functions}{_bash('node')}{_bash('errand')}}}\n"


def _log_to(log: Path) -> str:
    """A batch system fails a job whose output file cannot be opened, so the script opens its own log."""
    folder, file = word(str(log.parent)), word(str(log))
    # Where a node lacks our folder, somebody else may own one of that name.
    ours = f"[[ {folder} == */.towline/logs ]] && mkdir -p {folder}; [[ -O {folder} ]]"
    return f"if (umask 077; {ours} && : >>{file}) 2>/dev/null; then exec >>{file} 2>&1; fi"


def _spread(spec: SiteSpec, node_script: str, dialect: Dialect) -> str:
    helpers, spreader = "", f"{dialect.on_each_node} /bin/bash -c 'eval \"$(</dev/stdin)\"'"
    if dialect.spreads_by_python:
        helpers = _functions(**_site_values(spec)) + _bash("node") + _bash("spread")
        spreader = f"towline_spread_by_python {word(dialect.on_each_node)}"
    start = f"printf %s {quote(node_script)} | {spreader} &"
    functions = _functions(start_nodes=start, stop_nodes=dialect.stop_each_node)
    return f"{_prelude(dialect)}{helpers}{functions}\ntowline_supervise towline_start_nodes towline_stop_nodes\n"


def _node_script(spec: SiteSpec, launch: Launch, dialect: Dialect) -> str:
    shape, arguments = launch.shape, " ".join(map(word, launch.pilot_args))
    spool = f" --spool {expanding(spec.spool)}" if spec.spool else ""
    clocks = " --gpu-clocks" if spec.gpu_clocks else ""
    shared_paths = word(json.dumps(spec.shared_paths))
    functions = _functions(
        **_site_values(spec),
        scratch=_print(expanding(spec.scratch or "")),
        image_cache=_print(expanding(spec.image_cache or "")),
        export_settings=f"export TOWLINE_SHARED_PATHS={shared_paths} TOWLINE_MPI={word(spec.mpi)}",
        host=_print(dialect.host),
        walltime=_print(str(int(shape.walltime))),
        memory=_print(str(shape.memory)) if shape.memory else dialect.memory,
        exec_pilot=(
            f'exec "$towline_python" -I -S "$1/pilot.pyz" {arguments} --token-file - --scratch "$1"{spool}{clocks} '
            f'--cpus {shape.cpus} ${{2:+--memory "$2"}} --gpus {shape.gpus} --walltime "$3" --host "$4"'
        ),
        send_failure=f'"$towline_python" -I -S "$towline_folder/pilot.pyz" report-failure {arguments} --token-file -',
        token=_print(word(launch.token)),
        zipapp=dialect.fetch_zipapp or _carried(launch.zipapp),
    )
    return f"{_prelude(dialect)}{functions}\n{_bash('node')}\n{_bash('job')}"


def _site_values(spec: SiteSpec) -> dict[str, str]:
    return {"setup": _print(word(spec.setup or "")), "chosen_python": _print(expanding(spec.python or ""))}


def _carried(zipapp: bytes) -> str:
    return _print(quote(base64.encodebytes(zipapp).decode()))


def _bash(name: str) -> str:
    return files("towline_sites").joinpath(f"{name}.bash").read_text(encoding="utf-8")


def _prelude(dialect: Dialect) -> str:
    return f"{_PRELUDE}\n{_functions(warnings=' '.join(['echo', *dialect.warnings]))}"


def _functions(**bodies: str) -> str:
    return "".join(f"towline_{name}() {{\n    {body}\n}}\n" for name, body in bodies.items())


def _print(text: str) -> str:
    """printf is built in, so the word shows in no process's arguments."""
    return f"printf '%s\\n' {text}"
