"""A broker, its pilots and a waiting client, each started again when a fault has ended it."""

import asyncio
import contextlib
import itertools
import json
import os
import re
import signal
import sys
import time
from dataclasses import dataclass

import httpx

from chaos import processes
from towline_pilot.zipapp import build_zipapp

# Only a hang takes this long.
PATIENCE = 180.0

_TOWLINE = (sys.executable, "-P", "-m", "towline")


class Failure(Exception):
    """Towline has broken a promise."""


async def until(condition, what, pause=0.05):
    """The condition's first true value. It may be a coroutine function."""
    deadline = time.monotonic() + PATIENCE
    while True:
        value = condition()
        if value := await value if asyncio.iscoroutine(value) else value:
            return value
        if time.monotonic() > deadline:
            raise Failure(f"waited {PATIENCE:g} s for {what}")
        await asyncio.sleep(pause)


@dataclass(eq=False)
class Node:
    name: str
    guardian: object
    is_struck: bool = False  # a fault has it, and no other may
    is_doomed: bool = False

    def generation(self, depth):
        """0 gives the pilot, and 1 its slots."""
        return [*processes.generations(self.guardian.pid), [], []][depth]

    def leftovers(self):
        return [pid for pid in processes.descendants() if processes.has_variable(pid, "CHAOS_NODE", self.name)]

    async def empties(self):
        try:
            await until(lambda: not self.leftovers(), f"the processes of {self.name} to end", 0.5)
        except Failure as failure:
            raise Failure("\n".join([f"{failure}:", *map(processes.describe, self.leftovers())])) from None


class Cluster:
    def __init__(self, folder, work, proxy, lease, spawn):
        self.work, self.proxy, self.lease, self.spawn = work, proxy, lease, spawn
        self.nodes = {}
        self.broker = self.client = None
        self.is_closing = False
        self._folder = folder
        self._downtime = None  # set once the broker is meant to end
        self._client_is_doomed = False
        self._numbers = itertools.count(1)
        self._http = httpx.AsyncClient(trust_env=False, verify=False, timeout=30)
        for name in ("logs", "scratch"):
            (folder / name).mkdir()
        self.family = processes.Family(folder / "logs")
        self._env = {name: value for name, value in os.environ.items() if not name.startswith("TOWLINE_")}
        self._env["TOWLINE_HOME"] = str(folder / "broker-home")
        self._client_env = {"TOWLINE_HOME": str(folder / "client-home")}

    async def start(self, pilots, cpus):
        self.spawn(self._keep_broker())
        await self.broker_is_up()
        self._client_env |= {"TOWLINE_URL": await self.proxy.open_for("client"), "TOWLINE_TOKEN": self._token}
        await self.run("submit", "job.sub", **self._client_env)
        token = await until(lambda: self.call("POST", "pilot-tokens", {"users": [], "trusted": False}), "a token")
        (self._folder / "token").write_text(token)
        (self._folder / "pilot.pyz").write_bytes(build_zipapp())
        for _ in range(pilots):
            self.spawn(self._keep_node(cpus))
        return self.spawn(self._keep_client())

    async def run(self, *args, **env):
        """A command that must succeed. Gives what it printed."""
        command = self._towline(*args, **env)
        if await command.ended:
            raise Failure(f"`towline {' '.join(args)}` exited with {command.returncode}: {command.log.read_text()}")
        return command.log.read_text()

    async def call(self, method, route, body=None):
        """Past the proxy. None if the broker does not answer."""
        with contextlib.suppress(httpx.TransportError):
            if port := self.proxy.broker_port:
                url, headers = f"http://127.0.0.1:{port}/v1/{route}", {"Authorization": f"Bearer {self._token}"}
                return (await self._http.request(method, url, json=body, headers=headers)).raise_for_status().json()
        return None

    async def broker_is_up(self):
        await until(lambda: self.proxy.broker_port, "the broker to serve")

    def end_broker(self, number, downtime):
        self._downtime = downtime
        processes.send(number, self.broker.pid)
        processes.send(signal.SIGCONT, self.broker.pid)
        self.proxy.broker_port = None

    def clients(self):
        """`towline wait`, and the follower that `submit` has left."""
        named = [pid for pid in processes.descendants() if "._embedded.follower" in processes.command_of(pid)]
        return [self.client.pid, *named]

    def end_clients(self, number, pids):
        self._client_is_doomed |= self.client.pid in pids
        processes.send(number, *pids)

    async def close(self):
        """End each as its owner would."""
        self.is_closing = True
        for node in self.nodes.values():
            node.is_doomed = True
            processes.send(signal.SIGTERM, node.guardian.pid)
        await until(lambda: processes.descendants() == [self.broker.pid], "pilots and the follower to leave")
        self.end_broker(signal.SIGTERM, 0)
        await until(lambda: not processes.descendants(), "the broker to leave")

    def logs(self):
        return [*(self._folder / "logs").iterdir(), *self._folder.glob("*-home/*.log")]

    def _towline(self, *args, **env):
        name = f"{args[0]}-{next(self._numbers)}"
        return self.family.start(name, [*_TOWLINE, *args], env=self._env | env, cwd=self.work.folder)

    async def _keep_broker(self):
        while not self.is_closing:
            self._downtime = None
            self.broker = self._towline("broker", "--port", "0", "--lease", f"{self.lease}s")
            await until(lambda: "Serving" in self.broker.log.read_text() or self.broker.ended.done(), "the broker")
            if self._downtime is None and not self.broker.ended.done():
                login = json.loads((self._folder / "broker-home/login.json").read_text())
                self._token, self.proxy.broker_port = login["token"], int(login["url"].rpartition(":")[2])
            await self.broker.ended
            if self._downtime is None:
                raise Failure(f"the broker ended by itself; see {self.broker.log}")
            await asyncio.sleep(self._downtime)

    async def _keep_node(self, cpus):
        while not self.is_closing:
            name = f"node-{next(self._numbers)}"
            argv = [sys.executable, "-I", "-S", "pilot.pyz", f"--url={await self.proxy.open_for(name)}"]
            argv += ["--token-file=token", f"--host={name}", f"--cpus={cpus}", "--idle-timeout=inf"]
            env = self._env | {"CHAOS_NODE": name, "TMPDIR": str(self._folder / "scratch")}
            node = self.nodes[name] = Node(name, self.family.start(name, argv, env=env, cwd=self._folder))
            node.is_doomed = self.is_closing
            await node.guardian.ended
            # A new pilot or `wait` rightly gives up on a broker that takes over a minute to start.
            never_joined = "Check that this node can reach" in node.guardian.log.read_text()
            if not (node.is_doomed or never_joined):
                raise Failure(f"a pilot ended by itself; see {node.guardian.log}")
            del self.nodes[name]
            self.spawn(node.empties())

    async def _keep_client(self):
        """Until it has seen the bundle to its end."""
        while True:
            self._client_is_doomed = False
            self.client = self._towline("wait", "1", "--json", **self._client_env)
            await self.client.ended
            said = self.client.log.read_text()
            never_began = re.match("Waiting for the broker.*\nerror: cannot reach", said)
            if self._client_is_doomed or never_began:
                continue
            if '"active": false' in said and '"held"' not in said:
                return
            if '"held"' not in said:
                raise Failure(f"`towline wait` gave up; see {self.client.log}")
