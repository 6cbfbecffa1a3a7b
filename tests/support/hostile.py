"""Content that no honest end would send, and a pilot that sends whatever it is told to."""

import base64
import json
import secrets
import struct

import httpx

from towline_pilot.holdings import Holdings
from towline_wire.sync import SYNC_ROUTE
from towline_wire.units import GB


def archive(*entries):
    """Each entry is a name, its content, and perhaps a kind and the size that it claims."""

    def packed(name, content, kind=b"f", size=None):
        encoded = name.encode(errors="surrogateescape")
        return (
            struct.pack("!c?HQ", kind, False, len(encoded), len(content) if size is None else size) + encoded + content
        )

    return b"TLA1" + b"".join(packed(*entry) for entry in (*entries, ("", b"", b".")))


def inline(content):
    return {"data": base64.b64encode(content).decode(), "size": len(content)}


class HandmadePilot:
    def __init__(self, client, host="node", **attributes):
        description = {
            "host": host,
            "account": host,
            "resources": [64, 64 * GB, 64 * GB, 0],
            "walltime": None,
            "containers": False,
            "mpi": False,
            "attributes": attributes,
            "expressions": {},
            "checks": {},
        }
        self._holdings = Holdings(secrets.token_hex(8), description, [])
        token = client._api.call("POST", "pilot-tokens", {})
        headers = {"Authorization": f"Bearer {token}"}
        self._http = httpx.Client(base_url=client._api.login.url, headers=headers, trust_env=False, verify=False)
        self.resting = None

    def sync(self):
        request = self._holdings.next_request(0.0, None) | {"resting": self.resting}
        reply = self._http.post(SYNC_ROUTE, content=json.dumps(request))
        assert reply.status_code == 200, reply.text
        self._holdings.apply(request, reply.json(), 0.0)

    def finish(self, bundle, *results):
        """One for each of the bundle's first tasks."""
        pending = {(bundle.number, index): result for index, result in enumerate(results)}
        for _ in range(20):
            self.sync()
            if not pending:
                return
            for task in self._holdings.upcoming():
                task.staged = True
            while self._holdings.start_next(0.0):
                pass
            for task in [task for task in self._holdings.running.values() if task.grant[:2] in pending]:
                self._holdings.vacate(task)
                result = {"outcome": "exited", "exit_code": 0, "runtime": 1.0, **pending.pop(task.grant[:2])}
                self._holdings.end(task, result, 0.0)
        raise AssertionError(f"never granted: {list(pending)}")

    def leave(self):
        self._holdings.phase = "leaving"
        self.sync()
        self._http.close()
