"""Removes what a pilot leaves beyond its own processes and folder: above all Docker's containers, which are a daemon's.

A slot, a pilot and a guardian each kill every descendant when another dies. So the janitor must not be one: it is
started, and orphaned, before any of them adopts orphans. It is a shell, which sleeps until it is told of some work.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
from collections.abc import Mapping

from towline_containers.calls import host_variables, locate

PILOT_LABEL = f"towline.pilot={os.urandom(12).hex()}"
CLIENT_LABEL = "towline.client"
_ORPHAN = 'exec 3<&0; "$@" <&3 3<&- &'
# A container goes once the client that started it has. All goes once nobody holds the other end of the input.
_SCRIPT = """
trap '' INT TERM HUP
ours=label=$1 format="{{.ID}} {{.Label \\"$2\\"}}" watcher=
set --

ask() { timeout -s KILL 60 docker "$@" </dev/null; }

sweep() {
    ask ps --all --filter "$ours" --format "$format" | {
        while read -r container client; do
            [ "$1" = abandoned ] && kill -0 "$client" && continue
            { ask kill "$container"; ask rm --force "$container"; } &
        done
        wait
    }
}

while read -r work folder; do
    if [ "$work" = remove ]; then
        set -- "$@" "$folder"
    elif [ -z "$watcher" ]; then
        while kill -0 $$; do sweep abandoned; sleep 1; done &
        watcher=$!
    fi
done

if [ -n "$watcher" ]; then
    kill -KILL "$watcher"
    # Twice, for a container that was being created.
    sweep all; sleep 1; sweep all
    for image in $(ask images --all --quiet --filter "$ours"); do ask rmi --force "$image"; done
fi
for folder; do
    # Podman's pause process has usually been swept up by now, and its number may be another's.
    pause=$(cat "$folder/libpod/tmp/pause.pid") && grep -qF "$folder" "/proc/$pause/environ" && kill -KILL "$pause"
    chmod -R u+rwX "$folder"; rm -rf "$folder"
done
"""
_orders: int | None = None


def hire(environ: Mapping[str, str]) -> None:
    """Starts the janitor, if it may be needed. It works for this process and its forks, until all have ended."""
    global _orders
    if _orders is not None or not (locate("docker", environ) or locate("podman", environ)):
        return
    theirs, _orders = os.pipe()
    janitor = ["/bin/sh", "-c", _SCRIPT, "towline-janitor", PILOT_LABEL, CLIENT_LABEL]
    subprocess.run(
        ["/bin/sh", "-c", _ORPHAN, "sh", *janitor],
        stdin=theirs,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=host_variables(environ, "DOCKER_"),
        cwd="/",
        start_new_session=True,
    )
    os.close(theirs)


def watch_docker() -> None:
    _order("watch")


def remove_afterwards(folder: str) -> None:
    _order(f"remove {folder}")


def _order(line: str) -> None:
    if _orders is not None:
        with contextlib.suppress(BrokenPipeError):
            os.write(_orders, os.fsencode(f"{line}\n"))
