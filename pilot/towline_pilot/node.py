"""What this node has to offer, and the environment that its tasks start from."""

from __future__ import annotations

import math
import os
import platform
import pwd
import re
import shutil
import socket
from collections.abc import Mapping
from typing import Any

from towline_containers import Runtime
from towline_pilot.energy.statement import read_statement
from towline_pilot.gpus import Gpu, common_attributes
from towline_pilot.limits import hierarchy
from towline_pilot.mpi import mpi_available, own_addresses
from towline_pilot.options import Options
from towline_wire.resources import Resources
from towline_wire.sync import PilotDescription
from towline_wire.units import MB

# A task that saw these would take itself for the batch job, or for one of its ranks.
_JOB_IDS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID")
_HIDDEN = re.compile(
    r"(SLURMD?|SBATCH|SRUN|PBS|SGE|LSB|PMIX?|TOWLINE(?!_MPIEXEC))_"
    r"|(JOB_ID|NCPUS|NHOSTS|NQUEUES|NSLOTS|PE_HOSTFILE|LS_JOBPID|LS_SUBCWD)$"
)
# Many clusters count cores without binding to them. Each batch system's job id, and its count for this node.
_ALLOCATED_CPUS = {
    "SLURM_JOB_ID": "SLURM_CPUS_ON_NODE",
    "PBS_JOBID": "NCPUS",
    "PBS_NODEFILE": "PBS_NUM_PPN",
    "JOB_ID": "NSLOTS",
    "LSB_JOBID": "LSB_DJOB_NUMPROC",
}
# HTCondor's spellings, which requirements compare against.
_SYSTEMS = {"Darwin": "macOS"}
_ARCHITECTURES = {"x86_64": "X86_64", "amd64": "X86_64", "i686": "INTEL"}
_DISTRIBUTIONS = {"rhel": "RedHat", "centos": "CentOS", "almalinux": "AlmaLinux", "amzn": "AmazonLinux"}
_CPU_FLAGS = ("ssse3", "sse4_1", "sse4_2", "avx", "avx2", "avx512f", "avx512dq", "avx512_vnni")
_MICROARCHITECTURES = (("avx512dq", "x86_64-v4"), ("avx2", "x86_64-v3"), ("sse4_2", "x86_64-v2"))


def task_environment(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if name and not _HIDDEN.match(name)}


def describe(options: Options, folder: str, gpus: list[Gpu], runtime: Runtime | None) -> PilotDescription:
    divisor = 2 if options.desktop else 1  # the owner's programs stay in memory, and the fans stay quiet
    cpus = options.cpus or max(usable_cpus(os.environ) // divisor, 1)
    memory = options.memory or usable_memory(os.environ) // divisor
    resources = Resources(cpus, memory, shutil.disk_usage(folder).free, len(gpus))
    return {
        "host": options.host or socket.gethostname(),
        "account": _account(),
        "resources": list(resources),
        "walltime": options.walltime,
        "addresses": own_addresses() if options.batch else [],
        "containers": runtime is not None,
        "images": [*runtime.kinds, *(["ranks"] if runtime.runs_ranks else [])] if runtime else [],
        "mpi": mpi_available(os.environ),
        "attributes": {
            **_system_attributes(),
            **_cpu_attributes(),
            **common_attributes(gpus),
            **_runtime_attributes(runtime),
        },
        "expressions": {name: value for name, _, value in (pair.partition("=") for pair in options.attr)},
        "checks": {},
        "orphan_timeout": min(options.orphan_timeout, 1e9),
        "job_id": next(filter(None, map(os.environ.get, _JOB_IDS)), None),
        "stated": {} if options.batch else read_statement(os.environ, cpus),
    }


def usable_cpus(environ: Mapping[str, str]) -> int:
    bound = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    allocated = (_amount(environ, count) for job, count in _ALLOCATED_CPUS.items() if job in environ)
    return max(1, int(min(bound, hierarchy.cpu_limit(), *allocated)))


def usable_memory(environ: Mapping[str, str]) -> int:
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    by_cpus = _amount(environ, "SLURM_MEM_PER_CPU") * _amount(environ, "SLURM_CPUS_ON_NODE")
    return int(min(installed, hierarchy.memory_limit(), _amount(environ, "SLURM_MEM_PER_NODE") * MB, by_cpus * MB))


def _amount(environ: Mapping[str, str], name: str) -> float:
    """Unset, or 0 as in `--mem=0`, is no limit."""
    text = environ.get(name, "")
    return (text.isdecimal() and int(text)) or math.inf


def _account() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


def _runtime_attributes(runtime: Runtime | None) -> dict[str, Any]:
    """HTCondor's files ask for Docker or Singularity to mean that their kind of image will run."""
    kinds = runtime.kinds if runtime else []
    names = ",".join(runtime.names if runtime else ())
    return {"HasDocker": "registry" in kinds, "HasSIF": "sif" in kinds, "ContainerRuntimes": names}


def _system_attributes() -> dict[str, Any]:
    system = platform.system()
    release = dict(re.findall(r'^(ID|VERSION_ID)="?([^"\n]*)', _read("/etc/os-release"), re.MULTILINE))
    name = _DISTRIBUTIONS.get(release.get("ID", ""), release.get("ID", "").capitalize()) or _SYSTEMS.get(system, system)
    version = [int(number) for number in re.findall(r"\d+", release.get("VERSION_ID") or platform.mac_ver()[0])]
    major, minor = [*version, 0, 0][:2]
    return {
        "OpSys": _SYSTEMS.get(system, system.upper()),
        "Arch": _ARCHITECTURES.get(platform.machine(), platform.machine()),
        "OpSysName": name,
        "OpSysShortName": name,
        "OpSysMajorVer": major,
        "OpSysVer": major * 100 + minor,
        "OpSysAndVer": f"{name}{major}",
    }


def _cpu_attributes() -> dict[str, Any]:
    line = re.search(r"^flags\s*:(.*)", _read("/proc/cpuinfo"), re.MULTILINE)
    if not line:
        return {}
    flags = line[1].split()
    level = next((level for flag, level in _MICROARCHITECTURES if flag in flags), "x86_64-v1")
    return {"Microarch": level, **{f"has_{flag}": True for flag in _CPU_FLAGS if flag in flags}}


def _read(path: str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read(16384)
    except OSError:
        return ""
