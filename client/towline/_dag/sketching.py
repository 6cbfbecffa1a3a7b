"""Tell the broker how a DAG's nodes stand, in a few boxes, so that the dashboard can draw it."""

import contextlib
import time
from collections import Counter
from typing import Any

from towline._bundle import Bundle
from towline_core.dag.drawing import Box, Drawing
from towline_core.dag.memory import Stage
from towline_core.dag.scope import Scope
from towline_core.dag.sketch import LONGEST_TEXT, MOST_BOXES
from towline_core.errors import TowlineError

_PAUSE_SECONDS = 2.0


class Sketcher:
    def __init__(self, bundle: Bundle, top: Scope) -> None:
        self._bundle = bundle
        self._nodes = {live.node.name: live for live in top.all_nodes()}
        self._boxes = Drawing(top.dag, {}).boxes(MOST_BOXES)
        self._sent: list[dict[str, Any]] | None = None
        self._due = 0.0

    def send_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self.send()

    def send(self) -> None:
        sketch = list(map(self._standing, self._boxes))
        if sketch != self._sent:
            with contextlib.suppress(TowlineError):  # no DAG should stop for want of a picture
                self._bundle._api.call("PUT", f"dashboard/bundles/{self._bundle.number}/graph", sketch)
                self._sent = sketch
        self._due = time.monotonic() + _PAUSE_SECONDS

    def _standing(self, box: Box) -> dict[str, Any]:
        nodes = [self._nodes[name].progress for name in box.nodes]
        failed = next((each for each in nodes if each.stage is Stage.FAILED), None)
        return {
            "title": _shortened(box.title),
            "states": Counter(each.stage.state for each in nodes),
            "after": box.after,
            "trouble": failed and _shortened(failed.trouble or ""),
            "task": failed and failed.failed_task,
        }


def _shortened(text: str) -> str:
    return text.partition("\n")[0].encode(errors="backslashreplace").decode()[:LONGEST_TEXT]
