"""The process that a slot runs for its member of a gang."""

from __future__ import annotations

import asyncio
import contextlib
import signal
import socket
import sys
from collections.abc import Callable

from towline_pilot.mpi.launcher import Launcher, OnFailure
from towline_pilot.mpi.leader import Leader
from towline_pilot.mpi.meeting import join
from towline_pilot.mpi.mpiexec import Mpiexec
from towline_pilot.mpi.node import Node
from towline_pilot.mpi.plan import BROKEN_MARKER, BROKEN_STATUS, BrokenGangError, Plan, WorldError, take_plan
from towline_pilot.mpi.srun import Srun


def main() -> int:
    """Speaks only once all its processes have ended, so that its words are the last."""
    try:
        return asyncio.run(_serve(take_plan()))
    except BrokenGangError as error:
        print(f"{BROKEN_MARKER} {error}", file=sys.stderr)
        return BROKEN_STATUS
    except (WorldError, OSError) as error:
        print(f"towline: {error}", file=sys.stderr)
        return 1


async def _serve(plan: Plan) -> int:
    node = Node(plan)
    launcher = Mpiexec if plan["gang"]["launcher"] == "mpiexec" else Srun
    role = asyncio.ensure_future(_follow(node, launcher) if plan["gang"]["place"] else Leader(node, launcher).run())
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, role.cancel)
    try:
        return await role
    except asyncio.CancelledError:
        return 128 + signal.SIGTERM
    finally:
        await node.brood.end()


async def _follow(node: Node, open_launcher: Callable[[Node, OnFailure], Launcher]) -> int:
    gang = node.plan["gang"]
    greeting = {"place": gang["place"], "control": node.plan["control"], "machine": socket.gethostname()}
    leader = await join(gang, greeting, node.plan["patience"])
    launcher = open_launcher(node, lambda status, words: leader.send({"status": status, "words": words}))
    with contextlib.closing(leader), contextlib.suppress(EOFError):
        while True:
            message = await leader.receive()
            if message["order"] == "daemon":
                launcher.start_daemon(message["command"])
                continue
            if message["order"] == "prepare":
                launcher.prepare(message["choice"], shared_machine=message["shared_machine"])
            leader.send({"done": message["order"]})
            if message["order"] == "over":
                return int(message["status"])
    raise BrokenGangError(f"its leader on {gang['hosts'][0]} has gone, or has lost another member")
