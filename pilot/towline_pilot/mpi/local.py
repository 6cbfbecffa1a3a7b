"""Run a task as one MPI world on this node, with nothing but a shell, so that it works inside a container too."""

from __future__ import annotations

import shlex

from towline_pilot.mpi.choice import SHELL_FUNCTIONS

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


def mpi_command(argv: list[str], ranks: int) -> list[str]:
    """The command that runs `argv` as one world of `ranks`, bare or inside a container."""
    # Launchers read `:` and some options even after the program's name, so the task's words travel as one.
    rank = f"{_RESTORE_PATHS}; exec {shlex.join(argv)}"
    return ["/bin/sh", "-c", SHELL_FUNCTIONS + _LAUNCH, "towline-mpi", argv[0], str(ranks), rank]
