"""What the proxy saw of the syncs. It says which result should count, without trusting the broker's store."""

import base64
from collections import defaultdict


class Witness:
    def __init__(self):
        self.last_grant = defaultdict(int)  # by task
        self.marks = {}  # of each result that a pilot has offered, by task and grant
        self.answered = defaultdict(set)  # for each node, the results that the broker has acknowledged
        self.late = set()  # those that first reached it when their task had been granted again
        self.joined = set()

    def note_offer(self, request):
        for result in _exits(request):
            self.marks[_key(result)] = base64.b64decode(result["stderr"]["data"]).decode().strip()

    def note_answer(self, node, request, reply):
        if "grants" not in reply:
            return
        self.joined.add(node)
        for index, grant in set(map(_key, _exits(request))) - self.answered[node]:
            self.answered[node].add((index, grant))
            if grant < self.last_grant[index]:
                self.late.add((index, grant))
        for batch in reply["grants"]:
            for index, grant, *_ in batch["tasks"]:
                self.last_grant[index] = max(grant, self.last_grant[index])

    def rightful_mark(self, index):
        """Only the result of a task's last grant may count."""
        return self.marks.get((index, self.last_grant[index]))


def _exits(request):
    return [result for result in request["ended"] if result["outcome"] == "exited"]


def _key(result):
    return tuple(result["grant"][1:])
