"""A broker in use. Roberta has one of everything, Mallory has her own, and Alice is the admin."""

import asyncio
import base64
import hashlib

from support.application import Application, Call
from towline_broker.accounts import authenticate, issue_token
from towline_broker.sites import allocations, planning
from towline_broker.store.tables import tokens
from towline_sites.outpost import Outpost

# In all that is Roberta's, so that a leak shows.
PRIVATE = "c0nfidential"
INPUT, OUTPUT, UNSENT = (f"{PRIVATE} {name}\n".encode() * 3000 for name in ("input", "output", "unsent"))
SMALL = f"{PRIVATE} small".encode()


def digest(content):
    return hashlib.sha256(content).hexdigest()


def inline(content):
    return {"data": base64.b64encode(content).decode()}


def site_file(name, **more):
    return {"name": name, "kind": "slurm", "shapes": [{"cpus": 1, "walltime": 3600}], **more}


def chunk(size, first=0, mark=PRIVATE, **needs):
    template = {
        "command": {"executable": mark, "args": [{"$": ["--seed=", 0]}]},
        "needs": {"attributes": {"Project": f'"{mark}"'}, **needs},
        "delivery": {"folder": f"/{mark}", "stdout": {"$": ["out.", -1]}},
    }
    return {"first": first, "size": size, "rows": [[mark]] * size, "template": template}


def piece(label, **needs):
    return {"label": label, "offset": 0, **{key: chunk(2, **needs)[key] for key in ("size", "rows", "template")}}


class World(Application):
    def __init__(self, folder, url=None):
        super().__init__(folder, url=url)
        self.pilots = {}
        self.tokens = {"admin": self._token_of("alice"), "owner": self._token_of("roberta")}
        self._furnish_roberta(self.tokens["owner"])
        for token in self.tokens.values():
            self.send(Call("GET", "/v1/me"), token)
        robertas = self.contents()
        self._furnish_mallory()
        self.tokens["admin's pilot"] = self.ask(self.tokens["admin"], "POST", "/v1/pilot-tokens", {"trusted": True})
        scraper = self.ask(self.tokens["admin"], "POST", "/v1/tokens", {"metrics": True})
        self.tokens["admin's scraper"] = scraper["token"]
        self.tokens["owner's code"] = self._code()
        self.tokens["owner's dashboard"] = self.ask(self._code(), "POST", "/v1/dashboard/session")["token"]
        self._spoil_tokens()
        self.next_syncs = {who: pilot.request() for who, pilot in self.pilots.items()}
        for token in self.tokens.values():  # the store notes each one's first use
            self.send(Call("GET", "/v1/me"), token)
        self.save()
        self.put_back()
        self.robertas = robertas & self.contents()

    def put_back(self):
        """Roberta's agent has a call waiting for it."""

        async def call_agent():
            channel = self.drivers.agent(self.site_id)
            return asyncio.create_task(channel.call(Outpost.conclude, PRIVATE))

        super().put_back()
        self._hang_up()
        self._agents_call = self.wait(call_agent())
        self.call_id = self.ask(self.tokens["owner's site"], "GET", "/v1/agent/call")["id"]

    def contents(self):
        """With what is only in memory."""
        in_memory = {("pilot", each.id, each.dismissed, len(each.peeks)) for each in self.broker.pool.sessions.values()}
        return (
            super().contents()
            | in_memory
            | {("cluster's call is answered", bool(self._agents_call and self._agents_call.done()))}
        )

    def close(self):
        self._hang_up()
        super().close()

    _agents_call = None

    def _hang_up(self):
        if self._agents_call:
            self.loop.call_soon_threadsafe(lambda call: call.cancel() or call.exception(), self._agents_call)

    def _token_of(self, name):
        return self.do(issue_token, "user", self.user(name).user_id)

    def _code(self):
        return self.ask(self.tokens["owner"], "POST", "/v1/dashboard/codes")["code"]

    def _draft(self, token, key, size, mark=PRIVATE):
        number = self.ask(token, "PUT", f"/v1/drafts/{key}", {"name": mark})
        self.ask(token, "POST", f"/v1/drafts/{key}/tasks", [chunk(size, mark=mark)])
        return number

    def _publish(self, token, key, size, mark=PRIVATE):
        self.ask(token, "POST", f"/v1/drafts/{key}/publication", {"size": size, "notes": {"note": mark}})

    def _join(self, role, token, host=PRIVATE):
        self.tokens[role] = self.ask(token, "POST", "/v1/pilot-tokens", {})
        self.pilots[role] = self.pilot(token=self.tokens[role], host=host)
        return self.pilots[role]

    def _enrol(self, role, token, name, **more):
        self.tokens[role] = self.ask(token, "POST", "/v1/site-agents", {"site": site_file(name, **more)})
        return max(self.do(self.broker.sites.all))

    def _furnish_roberta(self, token):
        self.ended = self._draft(token, "ended", 1)
        self._publish(token, "ended", 1)
        self.holder = self._join("holder", token)
        blob = f"/v1/pilot/{self.holder.name}/tasks/{self.ended}/0/blobs/{digest(OUTPUT)}"
        self.ask(self.tokens["holder"], "PUT", blob, OUTPUT)
        self.holder.end_all(stdout={"digest": digest(OUTPUT), "size": len(OUTPUT)}, stderr=inline(SMALL)).sync()

        self.running = self._draft(token, "running", 3)
        self.ask(token, "POST", "/v1/drafts/running/inputs", [digest(INPUT)])
        self.ask(token, "PUT", f"/v1/blobs/{digest(INPUT)}", INPUT)
        self._publish(token, "running", 3)
        self.holder.sync()
        neighbour = self._join("owner's other pilot", token)
        assert (self.holder.running, neighbour.running) == ([(self.running, 0)], [(self.running, 1)])
        self.holder.end_all(stdout=inline(SMALL))  # its next sync says so

        self.pair = self._draft(token, "pair", 2)
        self._publish(token, "pair", 2)
        self.draft = self._draft(token, "open", 2)
        self.ask(token, "PUT", "/v1/drafts/hungry", {})
        self.ask(token, "POST", "/v1/drafts/hungry/inputs", [digest(UNSENT), digest(SMALL)])
        self.ask(token, "PUT", "/v1/drafts/empty", {})
        self.ask(token, "PUT", "/v1/drafts/growing", {})
        self.growing = self.ask(token, "POST", "/v1/drafts/growing/opening", {})
        self.ask(token, "POST", f"/v1/bundles/{self.growing}/additions", {"pieces": [piece(PRIVATE, hold=True)]})

        self.site_id = self._enrol("owner's site", token, "cluster", setup=PRIVATE, forecast="/grid.csv")
        self.test_tag = self.ask(token, "POST", "/v1/site-tests", {"site": "cluster"})
        order = self.do(planning.next_steps, self.broker, self.site_id).order
        self.do(allocations.record_submission, order.tag, PRIVATE)
        self.tokens["owner's allocation"] = order.token
        self._enrol("owner's other site", token, "annexe")

        self.token_id = self.do(authenticate, token).token_id
        self.ask(token, "PUT", f"/v1/consents/{self.user('neighbour').name}")

    def _spoil_tokens(self):
        """Most were Roberta's own, so nothing but their end stands between them and her things."""
        expired, revoked = self._token_of("roberta"), self._token_of("roberta")
        for token, end in (
            (expired, {"expires": self.now - 1}),
            (revoked, {"revoked": self.now, "revoked_as": "fell"}),
        ):
            self.do(lambda tx, token=token, end=end: tx.update(tokens, authenticate(tx, token).token_id, **end))
        self.unwelcome = {"nobody": None, "a guess": self.tokens["owner"][:-1], "expired": expired, "revoked": revoked}

    def _furnish_mallory(self):
        token = self.tokens["other user"] = self._token_of("mallory")
        self.mallorys = self._draft(token, "hers", 2, "hers")
        self._publish(token, "hers", 2, "hers")
        assert self._join("other user's pilot", token, "hers").running == [(self.mallorys, 0)]
        self._enrol("other user's site", token, "hers")
