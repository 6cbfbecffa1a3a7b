"""The shell code that stands in for Slurm on the node, around a batch script."""

import re
import shlex
from collections.abc import Mapping

from towline._each.work import bash

NODE = "@towline-node@"  # in a path, for the node's name

_ON_THE_NODE = r"""
SLURM_NODELIST=$(uname -n) && export SLURM_NODELIST=${SLURM_NODELIST%%.*}
export SLURMD_NODENAME=$SLURM_NODELIST SLURM_JOB_NODELIST=$SLURM_NODELIST SLURM_TASK_PID=$$
((TOWLINE_ATTEMPT == 1)) || export SLURM_RESTART_COUNT=$((TOWLINE_ATTEMPT - 1))
[[ -z $SLURM_GPUS_ON_NODE ]] || export SLURM_JOB_GPUS=$CUDA_VISIBLE_DEVICES
printf %s "$1" >"$_CONDOR_SCRATCH_DIR/srun" && chmod +x "$_CONDOR_SCRATCH_DIR/srun" || exit
shift
"""
_WITH_OUR_SRUN = 'PATH=$_CONDOR_SCRATCH_DIR:$PATH exec "$@"'
# The real one would look for a job with our number, and may find another's.
SRUN = r"""#!/bin/sh
refuse() { echo "srun: under towline, srun $1" >&2; exit 2; }
tasks=${SLURM_NTASKS:-1}
while [ $# -gt 0 ]; do
    case $1 in
    -n | --ntasks) tasks=$2; shift ;;
    -n*) tasks=${1#-n} ;;
    --ntasks=*) tasks=${1#*=} ;;
    -[oeiD]* | --output* | --error* | --input* | --chdir* | --multi-prog) refuse "does not take $1" ;;
    --) shift; break ;;
    --*=* | -[EKOQXZklsuv]* | -[!-]?*) ;;
    --exact | --exclusive | --kill-on-bad-exit | --label | --no-kill | --over* | --preserve-env | --pty) ;;
    --quiet | --unbuffered | --verbose | --whole) ;;
    -*) shift ;;
    *) break ;;
    esac
    shift
done
[ $# -gt 0 ] || refuse "was given no command"
[ "$tasks" = 1 ] || refuse "starts one process, not $tasks. Use srun -n 1, or mpiexec for MPI."
exec "$@"
"""
_OF_ANY_LOGIN = re.compile(r"HOME|USER|LOGNAME|SHELL|PATH|PWD|TMPDIR|CUDA_VISIBLE_DEVICES|SLURMD?_.*")


def launcher_code(redirections: list[str], dropped: list[str] | None, exported: Mapping[str, str]) -> str:
    """Its arguments are `SRUN`, a path for each redirection, and the script's words.

    Unless `dropped` is None, the script gets a login's environment without those variables, as from sbatch.
    """
    lines = [_ON_THE_NODE]
    for operator in redirections:
        lines.append(f"_towline=${{1//{NODE}/$SLURMD_NODENAME}}; shift")
        lines += ['[[ $_towline != ?*/* ]] || mkdir -p -- "${_towline%/*}"'] if ">" in operator else []
        lines.append(f'exec {operator}"$_towline" || exit')
    if dropped is None:
        return "\n".join([*lines, _WITH_OUR_SRUN])
    # A local pilot has the submitter's environment too, so it is not enough to send none.
    unset = [word for name in dropped if not _OF_ANY_LOGIN.fullmatch(name) for word in ("-u", name)]
    exports = [f"export {name}={shlex.quote(value)}" for name, value in exported.items()]
    after_login = "; ".join(['cd -- "$1" || exit', "shift", *exports, _WITH_OUR_SRUN])
    login = shlex.join(["env", *unset, bash(), "-lc", after_login, "bash"])
    return "\n".join([*lines, f'exec {login} "$PWD" "$@"'])
