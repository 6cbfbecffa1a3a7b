"""How the steps of `run` differ for a DAG."""

import math
from dataclasses import replace

from towline._bundle import Bundle
from towline._client import Client
from towline._dag.bundle import DagBundle, with_nodes
from towline._dag.files import Plan
from towline._dag.starting import open_dag
from towline._status import status_from
from towline._warnings import warn
from towline.cli.output import note, size_text, tally
from towline.cli.resuming import EarlierRun, chooses_to_resume, retire
from towline.cli.run_steps import Request, Run
from towline_core.dag.model import Dag
from towline_core.errors import InputError


class DagRun(Run):
    def __init__(self, client: Client, request: Request, dag: Dag, plan: Plan) -> None:
        super().__init__(client, request)
        self._dag = dag
        self._plan = replace(plan, sites={spec.name: list(spec.shared_paths) for spec in request.sites.values()})

    def _unfinished(self) -> EarlierRun | None:
        for document in self._client._api.get("bundles", run_key=self._request.key)[:1]:
            bundle = self._found(document["bundle"])
            notes = self._client._api.get(f"bundles/{bundle.number}/notes")
            if isinstance(bundle, DagBundle):
                is_over = notes["concluded"] and bundle.files.standing().is_complete
                return None if is_over else EarlierRun(bundle.status(), notes)
            if document["open"] and document["count"] and not self._request.fresh:
                cause = f"bundle {bundle.number} is an unfinished run of this DAG, from another TOWLINE_HOME"
                raise InputError(cause, fix="Resume it from there, or use --fresh to start anew.")
            if document["open"]:
                retire(self._client, EarlierRun(status_from(document), notes))
                self._client._api.call("PUT", f"bundles/{bundle.number}/intake", "closed")
        return None

    def _found(self, number: int) -> Bundle:
        return with_nodes(super()._found(number), drives=True)

    def _found_dag(self, earlier: EarlierRun) -> DagBundle:
        bundle = self._found(earlier.status.bundle)
        assert isinstance(bundle, DagBundle)
        return bundle

    def _is_edited(self, earlier: EarlierRun) -> bool:
        return self._found_dag(earlier).files.plan().fingerprint != self._plan.fingerprint

    def _has_ended_unseen(self, earlier: EarlierRun) -> bool:
        was_seen_through = "warnings" in (self._files.detachment(earlier.status.bundle) or ())
        return was_seen_through and super()._has_ended_unseen(earlier)

    def _revise(self, earlier: EarlierRun) -> bool:
        """The journal goes by nodes' names, so it holds for an edited file too."""
        is_edited, files = self._is_edited(earlier), self._found_dag(earlier).files
        if is_edited and not self._request.resume and not chooses_to_resume(self._request.file, earlier.status):
            return False
        if files.has_driver():
            if is_edited:
                warn("the DAG is running, and goes on as its file was when it started")
            return True
        files.save_plan(self._plan)
        if earlier.notes["concluded"] or (earlier.status.ended and not files.standing().is_complete):
            files.ask("rerun", "")
        return True

    def _reopen(self, bundle: Bundle, earlier: EarlierRun) -> None:
        note(f"Resuming bundle {bundle.number}: {tally(earlier.status)}.")

    def _submit(self, earlier: EarlierRun | None) -> Bundle:
        self._add_sites()
        if earlier:
            self._found_dag(earlier).abandon()
            retire(self._client, earlier)
            self._files.has_keeper(math.inf)  # it leaves now that its bundle has ended
        bundle = self._bundle = open_dag(self._client, self._dag, self._plan, self._request.key)
        if not self._request.detach:
            self._crew.start(bundle.number)
            note(f"Running bundle {bundle.number}: {size_text(bundle.status())}.")
        self._set_going(bundle)
        return bundle
