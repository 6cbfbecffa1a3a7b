"""Runs a task as one MPI world on this node.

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
    IFS=:
    for folder in $PATH; do try_folder "${folder:-.}"; done
    fail "$1 needs an ${family:-MPI} launcher (mpiexec), and there is none on PATH ($PATH)." \
        "Load MPI in the site's setup, install it in the task's image, or set TOWLINE_MPIEXEC."
}
"""

# Takes the program, the number of ranks, and the shell command of one rank. There is no binding, or tasks that run
# together would all take the first cores. The batch system is kept out, or it would be asked to start the ranks, on
# all the allocation's nodes. Transports are only defaults, which keep the ranks' traffic in shared memory.
_LAUNCH = r"""
launch() {
    export UCX_NET_DEVICES="${UCX_NET_DEVICES-lo}" FI_TCP_IFACE="${FI_TCP_IFACE-lo}"
    # UCX's default way to share memory can fail in a user namespace.
    export UCX_POSIX_USE_PROC_LINK="${UCX_POSIX_USE_PROC_LINK-n}"
    case ${1#*:} in
        OpenMPI:*)
            export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_plm=isolated \
                OMPI_MCA_ras=^slurm,tm,lsf,gridengine PRTE_MCA_ras=^slurm,pbs,lsf,gridengine \
                OMPI_MCA_pml="${OMPI_MCA_pml-ob1}" OMPI_MCA_btl="${OMPI_MCA_btl-self,vader}"
            # Version 4 needs this where there is only loopback. Elsewhere it could clash with a site's if_exclude.
            (read -r heading && read -r route) 2>/dev/null </proc/net/route || export OMPI_MCA_oob_tcp_if_include=lo
            exec "${1#*:*:}" --oversubscribe --bind-to none -n "$2" /bin/sh -c "$3" sh "$PATH" "$LD_LIBRARY_PATH" ;;
        MPICH:*)
            export I_MPI_PIN=0 I_MPI_FABRICS="${I_MPI_FABRICS-shm}"
            exec "${1#*:*:}" -launcher fork -hosts 127.0.0.1 -n "$2" /bin/sh -c "$3" sh "$PATH" "$LD_LIBRARY_PATH" ;;
        *) exec "${1#*:*:}" -n "$2" /bin/sh -c "$3" sh "$PATH" "$LD_LIBRARY_PATH" ;;
    esac
}

set -- "$(choose "$1" </dev/null)" "$2" "$3" "$1"
case $1 in
    '') exit 127 ;;
    # Should the guess be wrong, these make the other family's MPI_Init fail, where it would start a world of one.
    guess:OpenMPI:*) export PMI_FD=999 ;;
    guess:MPICH:*) export OMPI_MCA_ess=^singleton ;;
esac

# MPICH's launcher sometimes exits 0 when it is terminated. The trap runs only once the launcher has ended.
trap 'exit $(($? ? $? : 143))' INT TERM
(launch "$@") && exit
set -- "$?" "$@"
case $2 in guess:*)
    printf 'towline: %s was started by %s. If it needs another MPI, set TOWLINE_MPIEXEC to that launcher.\n' \
        "$5" "${2#*:*:}" >&2
esac
exit "$1"
"""

# Open MPI puts its own folders first on the ranks' search paths, which would change what `python` means.
_RESTORE_PATHS = 'PATH=$1 LD_LIBRARY_PATH=$2; [ -n "$2" ] || unset LD_LIBRARY_PATH'

_SCRIPT = (
    (_INSPECT + _CHOOSE + _LAUNCH)
    .replace("@ASK_MPI4PY@", shlex.quote(_ASK_MPI4PY))
    .replace("@LAUNCHERS@", " ".join(_LAUNCHERS))
)


def mpi_available(environ: Mapping[str, str]) -> bool:
    """Whether this node has a launcher for bare tasks. A task in a container brings its own."""
    names = (environ.get("TOWLINE_MPIEXEC"), *_LAUNCHERS)
    return any(name and shutil.which(name, path=environ.get("PATH", os.defpath)) for name in names)


def mpi_command(argv: list[str], ranks: int) -> list[str]:
    """The command that runs `argv` as one world of `ranks`, bare or inside a container."""
    # Launchers read `:` and some options even after the program's name, so the task's words travel as one.
    rank = f"{_RESTORE_PATHS}; exec {shlex.join(argv)}"
    return ["/bin/sh", "-c", _SCRIPT, "towline-mpi", argv[0], str(ranks), rank]
