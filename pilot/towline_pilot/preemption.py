"""Hear from a cloud's metadata service that this machine is about to be taken back."""

from __future__ import annotations

import contextlib
import http.client
import json
import threading
import time
from collections.abc import Callable, Mapping

_ADDRESS = "169.254.169.254"  # the same in all three
_PAUSE_SECONDS = 2.0
_TIMEOUT_SECONDS = 5.0

Ask = Callable[[str, str, Mapping[str, str]], str]


def _ec2(ask: Ask) -> bool:
    token = ask("PUT", "/latest/api/token", {"X-aws-ec2-metadata-token-ttl-seconds": "60"})
    return bool(ask("GET", "/latest/meta-data/spot/instance-action", {"X-aws-ec2-metadata-token": token}))


def _gce(ask: Ask) -> bool:
    return ask("GET", "/computeMetadata/v1/instance/preempted", {"Metadata-Flavor": "Google"}) == "TRUE"


def _azure(ask: Ask) -> bool:
    headers = {"Metadata": "true"}
    events = json.loads(ask("GET", "/metadata/scheduledevents?api-version=2020-07-01", headers))["Events"]
    # The machines of a scale set see each other's events.
    doomed = [name for event in events if event["EventType"] in ("Preempt", "Terminate") for name in event["Resources"]]
    own_name = "/metadata/instance/compute/name?api-version=2021-02-01&format=text"
    return bool(doomed) and ask("GET", own_name, headers) in doomed


CLOUDS = {"ec2": _ec2, "gce": _gce, "azure": _azure}


def watch_for_notice(cloud: str, environ: Mapping[str, str], tell: Callable[[], None]) -> None:
    """`tell` is called once, from another thread."""
    address = environ.get("TOWLINE_METADATA_ADDRESS")
    if not address and environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true":
        return

    def ask(method: str, route: str, headers: Mapping[str, str]) -> str:
        with contextlib.closing(http.client.HTTPConnection(address or _ADDRESS, timeout=_TIMEOUT_SECONDS)) as service:
            service.request(method, route, headers=headers)
            reply = service.getresponse()
            return reply.read(1 << 20).decode().strip() if reply.status == 200 else ""

    def keep_asking() -> None:
        while True:
            with contextlib.suppress(OSError, http.client.HTTPException, ValueError, LookupError, TypeError):
                if CLOUDS[cloud](ask):
                    return tell()
            time.sleep(_PAUSE_SECONDS)

    threading.Thread(target=keep_asking, daemon=True).start()
