"""The lines of shell that run on the node just before a runtime does.

They do what cannot be done while a command is put together: a slot empties its folders between tasks, and a launcher's
variables exist only once it has started the rank. The task's own variables never reach this shell or the runtime under
their names, or a task's LD_PRELOAD would act outside its container.
"""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Sequence

LINES_CARRIER = "TOWLINE_VARIABLES"
_LAUNCHER_PREFIXES = (
    "PMI", "PMIX", "OMPI", "OPAL", "PRTE", "HYDRA", "HYDI", "MPI", "MPIR", "MPICH", "MV2", "I_MPI",
    "SLURM", "SLURMD", "PALS", "ALPS", "SLINGSHOT", "UCX", "FI", "PSM2", "PSM3",
)  # fmt: skip
# Where launchers keep their sockets and shared memory.
_LAUNCHER_FOLDERS = (
    "OMPI_MCA_orte_top_session_dir",
    "PMIX_SERVER_TMPDIR",
    "PMIX_DSTORE_ESH_BASE_PATH",
    "PMIX_DSTORE_21_BASE_PATH",
    "PALS_SPOOL_DIR",
)
# Ranks in separate user namespaces may not read each other's memory or descriptors.
_RANK_DEFAULTS = {
    "UCX_POSIX_USE_PROC_LINK": "n",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_smsc": "^cma",
}


def through_shell(lines: Iterable[str], arguments: Sequence[str]) -> list[str]:
    return ["/bin/sh", "-c", "\n".join(lines), "towline-container", *arguments]


def private_folders(temp: str) -> dict[str, str]:
    """The node's folders that a task sees as its temporary ones. Apptainer chooses these names."""
    return {"/tmp": f"{temp}/tmp", "/var/tmp": f"{temp}/var_tmp"}


def make_folders(folders: Iterable[str]) -> str:
    return f"mkdir -p -- {shlex.join(folders)} || exit"


def write_variables(temp: str) -> list[str]:
    """Moves the text in LINES_CARRIER to the file "$towline_file". printf is built in, so no process shows it."""
    return [
        f"towline_file={shlex.quote(temp)}/.towline-$$",
        f'printf \'%s\\n\' "${LINES_CARRIER}" >"$towline_file" || exit',
        f"unset {LINES_CARRIER}",
    ]


def keep_launcher_variables(ours: Iterable[str]) -> list[str]:
    """Drops every variable that is neither the launcher's nor one of `ours`."""
    kept = "|".join([*(f"{prefix}_*" for prefix in _LAUNCHER_PREFIXES), *map(shlex.quote, ours)])
    return [
        r"for towline_name in $(env | LC_ALL=C sed -n 's/^\([A-Za-z_][A-Za-z0-9_]*\)=.*/\1/p'); do",
        f'case $towline_name in {kept}) ;; *) unset "$towline_name" 2>/dev/null ;; esac',
        "done",
        *(f'export {name}="${{{name}-{value}}}"' for name, value in _RANK_DEFAULTS.items()),
    ]


def for_launcher_folders(line: str) -> list[str]:
    """Runs `line` with each of the launcher's folders as "$towline_folder", the innermost first."""
    folders = " ".join(f'"${name}"' for name in reversed(_LAUNCHER_FOLDERS))
    return [f"for towline_folder in {folders}; do", '[ -d "$towline_folder" ] || continue', line, "done"]
