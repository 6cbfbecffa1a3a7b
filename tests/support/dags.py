"""DAG files in a folder, and a stand-in for the world around their scheduler."""

import json

from towline_core.dag.memory import Memory
from towline_core.dag.model import Node
from towline_core.dag.reader import read_dag_file
from towline_core.dag.scheduler import Scheduler


def read(folder, text, **others):
    """`others` are further DAG files, each by its path without `.dag`, with two underscores for a slash."""
    for name, content in {"top": text, **others}.items():
        path = folder / f"{name.replace('__', '/')}.dag"
        path.parent.mkdir(exist_ok=True)
        path.write_text(content)
    return read_dag_file("top.dag", folder)


def jobs(names):
    return "".join(f"JOB {name} job.sub\n" for name in names.split())


def edges(dag):
    found = set()
    for index, vertex in enumerate(dag.vertices):
        below = list(dag.children[index]) if isinstance(vertex, Node) else []
        for child in below:
            if isinstance(dag.vertices[child], Node):
                found.add((vertex.name, dag.vertices[child].name))
            else:
                below += dag.children[child]
    return found


class Stage:
    """Plays scripts and tasks. `returns` has, by words such as "A" or "PRE A", what each gives in turn, and then 0."""

    def __init__(self, dag, returns=None):
        self.dag = dag
        self.returns = {key: list(values) for key, values in (returns or {}).items()}
        self.played = []
        self.given = []  # the scripts' arguments, and the tasks' macros
        self.sent = set()
        self.journal = []
        self.restart()

    def restart(self, again=None):
        """With nothing but the journal and the broker's labels."""
        self.memory = Memory()
        for record in json.loads(json.dumps(self.journal)):
            self.memory.apply(record)

        def read_subdag(live):
            return read_dag_file(live.node.source, live.folder)

        self.scheduler = Scheduler(self.dag, self.memory, read_subdag, self.sent, again=again)
        self._save()

    def submit(self):
        """Gives the names of all the nodes whose tasks are out."""
        while live := self.scheduler.take_ready():
            self._save()
            assert live.label not in self.sent
            self.sent.add(live.label)
            self.given.append(live.macros(7))
            self.scheduler.was_submitted(live, 1, "")
        self._save()
        return [live.full_name for live in self._out()]

    def step(self):
        """End a script, or else the task that was submitted first."""
        self.submit()
        scripts = [live for live in self.scheduler.scripts if live.script]
        if scripts:
            self.scheduler.scripts = scripts[1:]
            live = scripts[0]
            self.given.append(live.script_words(live.script, 7)[1:])
            self.scheduler.script_ended(live, self._play(f"{live.progress.stage.upper()} {live.full_name}"))
        elif self.scheduler.top.returned is None:
            live = self._out()[0]
            self.scheduler.tasks_ended(live, self._play(live.full_name))
        self._save()

    def finish(self, *, restarts=False):
        while self.scheduler.top.returned is None:
            self.step()
            if restarts:
                self.restart()
        return self.scheduler.top.returned

    @property
    def stages(self):
        return {live.full_name: live.progress.stage for live in self.scheduler.top.all_nodes()}

    def _out(self):
        return sorted(self.scheduler.submitted, key=lambda live: live.progress.serial)

    def _play(self, what):
        self.played.append(what)
        return (self.returns.get(what) or [0]).pop(0)

    def _save(self):
        self.journal += self.memory.unsaved
        self.memory.unsaved.clear()
