"""Choose a launcher for a program.

A program that is started by another MPI's launcher does not fail: each rank runs as a world of one. So the launcher is
chosen by the library that the program loads. That may have to happen inside a container, hence the POSIX shell.
"""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Mapping

_LAUNCHERS = ("mpiexec", "mpirun", "mpiexec.openmpi", "mpiexec.mpich", "mpiexec.hydra")

# Prints the path of the MPI library that mpi4py loads. Its wheels choose one only when they are imported.
_ASK_MPI4PY = """
import mpi4py
mpi4py.rc.initialize = False
from mpi4py import MPI
print(open("/proc/self/maps").read())
"""

# These functions print their answers, and are called in subshells, so that their variables never reach the task.
_INSPECT = r"""
path_of() {
    case $1 in */*) [ -f "$1" ] && printf '%s\n' "$1"; return ;; esac
    IFS=:
    for folder in $PATH; do
        [ -f "${folder:-.}/$1" ] && [ -x "${folder:-.}/$1" ] && printf '%s\n' "${folder:-.}/$1" && return
    done
    return 1
}

is_script() { [ "$(head -c 2 "$1")" = '#!' ]; }

python_of() {
    case ${1##*/} in python | python[0-9]* | pypy*) printf '%s\n' "$1"; return ;; esac
    is_script "$1" && read -r line <"$1" || return
    for word in ${line#??}; do
        case ${word##*/} in python | python[0-9]* | pypy*) printf '%s\n' "$word"; return ;; esac
    done
}

library_of() {
    python=$(python_of "$1")
    if [ -n "$python" ]; then "$python" -c @ASK_MPI4PY@; else ldd "$1"; fi | while read -r line; do
        case $line in */libmpi.so* | */libmpich.so*)
            line=/${line#*/}
            printf '%s\n' "${line% (0x*}"
            break
        esac
    done
}

family_of_program() {
    case ${2##*/} in
        libmpich.so* | libmpi.so.12*) echo MPICH ;;
        libmpi.so.[2-9]0*) echo OpenMPI ;;
        *)
            # The program is static, or the image has no ldd.
            if is_script "$1"; then return
            elif grep -q -e ompi_mpi_comm_world -e 'libmpi\.so\.[2-9]0' "$1"; then echo OpenMPI
            elif grep -q -e MPIR_Err_create_code -e 'libmpich\.so' -e 'libmpi\.so\.12' "$1"; then echo MPICH
            fi
    esac
}

family_of_launcher() {
    case $("$1" --version 2>&1) in
        *'Open MPI'* | *OpenRTE*) echo OpenMPI ;;
        *HYDRA* | *'Intel(R) MPI'*) echo MPICH ;;
        *) echo other ;;
    esac
}
"""

# `choose PROGRAM`, in a subshell too, prints "sure" or "guess", the launcher's family and its path, between colons.
_CHOOSE = r"""
fail() {
    printf 'towline: %s\n' "$@" >&2
    exit
}

answer() {
    # Open MPI takes its prefix from this path, and refuses /bin, which is usually a link to /usr/bin.
    printf '%s:%s:%s\n' "$1" "$2" "$(CDPATH= cd -P -- "${3%/*}" && pwd)/${3##*/}"
    exit
}

try_folder() {
    for name in @LAUNCHERS@; do
        [ -f "$1/$name" ] && [ -x "$1/$name" ] || continue
        found=$(family_of_launcher "$1/$name")
        case $family in
            '') answer guess "$found" "$1/$name" ;;
            "$found") answer sure "$found" "$1/$name" ;;
        esac
    done
}

try_path() {
    IFS=:
    for folder in $PATH; do try_folder "${folder:-.}"; done
}

choose() {
    set -f
    program=$(path_of "$1") || fail "$1 was not found."
    [ -x "$program" ] || fail "$1 is not an executable file."
    if [ -n "$TOWLINE_MPIEXEC" ]; then
        launcher=$(path_of "$TOWLINE_MPIEXEC") ||
            fail "TOWLINE_MPIEXEC names $TOWLINE_MPIEXEC, which was not found." \
                "Give the name or path of one launcher, without options."
        answer sure "$(family_of_launcher "$launcher")" "$launcher"
    fi
    library=$(library_of "$program" 2>/dev/null)
    family=$(family_of_program "$program" "$library" 2>/dev/null)
    # The launcher that was installed with the library fits best, whatever PATH holds.
    [ -z "$family" ] || case $library in */lib*/*) try_folder "${library%/lib*/*}/bin" ;; esac
    try_path
    fail "$1 needs an ${family:-MPI} launcher (mpiexec), and there is none on PATH ($PATH)." \
        "Load MPI in the site's setup, install it in the task's image, or set TOWLINE_MPIEXEC."
}

# The same answer, or none, for a family whose program is out of sight, in a container.
choose_for() {
    set -f
    family=$1
    if launcher=$(path_of "$TOWLINE_MPIEXEC"); then
        found=$(family_of_launcher "$launcher")
        [ "${family:-$found}" != "$found" ] || answer sure "$found" "$launcher"
    fi
    try_path
}

# Prints the program's family, if that can be told, and after a colon "pmix" if its library can speak that.
describe() {
    set -f
    program=$(path_of "$1") || return
    library=$(library_of "$program")
    printf '%s:' "$(family_of_program "$program" "$library")"
    ! grep -q PMIx_Init "${library:-$program}" || printf pmix
}
"""

SHELL_FUNCTIONS = (
    (_INSPECT + _CHOOSE).replace("@ASK_MPI4PY@", shlex.quote(_ASK_MPI4PY)).replace("@LAUNCHERS@", " ".join(_LAUNCHERS))
)


def mpi_available(environ: Mapping[str, str]) -> bool:
    """Whether this node has a launcher for bare tasks. A task in a container may bring its own."""
    by_srun = environ.get("TOWLINE_MPI", "").startswith("srun-")
    names = ("srun",) if by_srun else (environ.get("TOWLINE_MPIEXEC"), *_LAUNCHERS)
    return any(name and shutil.which(name, path=environ.get("PATH", os.defpath)) for name in names)
