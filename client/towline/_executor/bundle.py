"""An executor's bundle in the broker. All its tasks share one template, and each has a batch for its row."""

import base64
import contextlib
import pickle
import secrets
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from towline._api import Api
from towline._executor.blobs import Blob
from towline._executor.calls import Batch
from towline._feed import Ending
from towline._submit.commands import describe_command
from towline._submit.files import Files
from towline._submit.growing import GrowingBundle
from towline._submit.items import Items
from towline._submit.sharing import SitePaths
from towline_core.description import BundleDescription
from towline_core.errors import TowlineError
from towline_wire.calls import PREFIX, RESULTS, SLICE_SECONDS
from towline_wire.sync import Payload
from towline_wire.template import list_hole, value_hole

PAGE = 1000  # tasks in one question to the broker

_MINOR = "{}.{}".format(*sys.version_info)
# Its arguments are four names, of which it runs the first that is the right Python. A wrong one will say so itself.
_FIND_PYTHON = f"""
for python in "$1" "$2" "$3" "$4"; do
    "$python" -I -S -c 'import sys; sys.exit(sys.version_info[:2] != {sys.version_info[:2]})' 2>/dev/null && break
    python=python3
done
shift 4
exec "$python" "$@"
"""


def describe_worker(python: str | None, settings: dict[str, Any], name: str) -> BundleDescription:
    """Of the interpreter alone."""
    command = [python or "python3"]
    if not (python or settings.get("setup") or settings.get("container")):
        command = ["/bin/sh", "-c", _FIND_PYTHON, "sh", sys.executable, f"python{_MINOR}", "python3", "python"]
    description = describe_command(command, Items(None, None), {**settings, "outputs": [RESULTS]}, Path(), name, 0)
    description.parts[0].template["transfer_executable"] = False
    return description


class _Attachments(Files):
    def __init__(self, blobs: Iterable[Blob]) -> None:
        super().__init__()
        self._sources = {blob.digest: blob.path for blob in blobs}


class CallBundle(GrowingBundle):
    @classmethod
    def start(cls, api: Api, home: Path, description: BundleDescription, sites: SitePaths) -> Self:
        # As a run's, its large files leave the broker once they have served.
        bundle = cls.open(api, home, name=description.name, run_key=secrets.token_hex(32), sites=sites)
        try:
            bundle._prepare(description)
        except BaseException:
            with contextlib.suppress(TowlineError), bundle:
                bundle.close()
            raise
        return bundle

    def _prepare(self, description: BundleDescription) -> None:
        """Read and send the executor's own inputs, once."""
        with contextlib.closing(Files()) as files:
            (self._part,) = self._pack(description, files, False)
            for offer in files.offers(self._sent):
                self._post({**offer, "pieces": []}, files)
        version = "{} {}.{}.{}".format(sys.implementation.name, *sys.version_info)
        command = self._part.template["command"]
        command["args"] = [*command["args"], "-u", value_hole(2), version, PREFIX, str(SLICE_SECONDS)]
        command["inputs"] = [*command["inputs"], list_hole(1)]
        command["calls"] = value_hole(0)
        self.api.patience = 0.0  # the executor's threads have their own

    def add(self, label: str, batches: Sequence[Batch], kit: Blob) -> range:
        rows, attached = [], {kit}
        for batch in batches:
            blobs = {blob.digest: blob for each in batch.encoded for blob in each.blobs} | {kit.digest: kit}
            attached.update(blobs.values())
            order = base64.b64encode(pickle.dumps([each.call for each in batch.encoded])).decode()
            inputs = [{"name": PREFIX + digest, "digest": digest, "kind": "file"} for digest in blobs]
            rows.append([order, inputs, PREFIX + kit.digest])
        part = replace(self._part, count=len(rows), rows=list(rows))
        ((_, first, _),) = self._send({label: [part]}, _Attachments(attached), [])
        return range(first, first + len(rows))

    def withdraw(self, indexes: list[int]) -> list[int]:
        """Gives those that are now cancelled."""
        pages = (indexes[first : first + PAGE] for first in range(0, len(indexes), PAGE))
        return [index for page in pages for index in self.api.call("POST", f"{self._route}/withdrawals", page)]

    def running(self, page: int) -> dict[int, bool]:
        """Each task that runs, and whether it has sent its results so far."""
        return dict(self.api.get(f"{self._route}/running", first=page * PAGE))

    def results_so_far(self, index: int) -> Payload | None:
        return next(iter(self.api.get(f"{self._route}/tasks/{index}/checkpoint")), None)

    def cancel(self, index: int | None = None) -> None:
        self.api.call("POST", f"{self._route}/actions/cancel", index=index)

    def obstacles(self) -> list[dict[str, Any]]:
        """Why nothing that is connected or registered could run the tasks."""
        return [reason for reason in self.api.get(f"{self._route}/why") if reason["stuck"]]

    def acknowledge(self, endings: Sequence[Ending]) -> None:
        """The broker then drops their large results."""
        payloads = [(ending, ending.outputs.get("files", {})) for ending in endings]
        blobs = [(ending.index, ending.attempt, files["digest"]) for ending, files in payloads if "digest" in files]
        self.api.call("POST", f"{self._route}/deliveries", {"events": [end.cursor for end in endings], "blobs": blobs})

    def conclude(self) -> None:
        """The broker then drops the large arguments, unless some task could be retried."""
        self.close()
        self.api.call("POST", f"runs/{self.number}/conclusion")
