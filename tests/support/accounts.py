"""A broker with its admin alice, and the users bob and carol, each reached over HTTP."""

import base64
import hashlib
import secrets
from contextlib import closing

import pytest

from support.application import Application, Call
from support.pool import Site
from towline_broker.accounts import owner_token
from towline_broker.store.byte_counts import RECOUNT

DAY = 86400


def digest(content):
    return hashlib.sha256(content).hexdigest()


class Holder:
    """Of one token."""

    def __init__(self, app, token):
        self.token = token
        self._app = app

    def __call__(self, method, route, body=None, **query):
        return self._app.ask(self.token, method, f"/v1/{route}", body, query)

    def refused(self, status, method="GET", route="me", body=None, **query):
        """Gives the cause and the fix."""
        reply = self._app.send(Call(method, f"/v1/{route}", body, query), self.token)
        assert reply.status_code == status, reply.text
        return "{cause}\n{fix}".format(**reply.json())

    @property
    def id(self):
        return self("GET", "me")["token"]

    def create(self, **options):
        return Holder(self._app, self("POST", "tokens", options)["token"])

    def rotate(self, **options):
        return Holder(self._app, self("POST", f"tokens/{self.id}/rotation", options)["token"])

    def revoke(self, **what):
        return self("POST", "revocations", what)

    def pilot(self, cpus=1, **terms):
        token = self("POST", "pilot-tokens", terms)
        pilot = self._app.pilot(token=token, cpus=cpus)
        pilot.holder = Holder(self._app, token)
        return pilot

    def site(self, name="cluster", *, agent=True, **settings):
        spec = {"name": name, "kind": "slurm", "shapes": [{"cpus": 1, "walltime": 3600}], **settings}
        answer = self("POST", "site-agents", {"site": spec}) if agent else self("POST", "sites", spec)
        site = Site(self._app, max(self._app.do(self._app.broker.sites.all)))
        site.agent = Holder(self._app, answer)
        return site

    def draft(self, count=1, run_key=None, **needs):
        route = f"drafts/{secrets.token_hex(4)}"
        self("PUT", route, {"run_key": run_key})
        if count:
            self("POST", f"{route}/tasks", tasks(count, **needs))
        return route

    def submit(self, count=1, inputs=(), **needs):
        route = self.draft(count, **needs)
        lacking = self("POST", f"{route}/inputs", {digest(content): len(content) for content in inputs})
        for content in (content for content in inputs if digest(content) in lacking):
            self("PUT", f"blobs/{digest(content)}", content)
        return self("POST", f"{route}/publication", {"size": count})


def tasks(count, **needs):
    return [{"first": 0, "size": count, "template": {"command": {}, "needs": needs, "delivery": {}}}]


def inline(content):
    return {"data": base64.b64encode(content).decode()}


class Accounts(Application):
    def __init__(self, folder, url=None):
        super().__init__(folder, url=url)
        self.alice = Holder(self, self.do(owner_token, "alice", None))
        self.bob, self.carol = self.add("bob"), self.add("carol")
        self.save()

    def add(self, name, by=None, **options):
        return Holder(self, (by or self.alice)("POST", "users", {"name": name, **options})["token"])


@pytest.fixture(scope="module")
def shared_accounts(tmp_path_factory, module_store_url):
    with closing(Accounts(tmp_path_factory.mktemp("accounts"), module_store_url)) as app:
        yield app


@pytest.fixture
def app(shared_accounts):
    shared_accounts.put_back()
    yield shared_accounts
    shared_accounts.check()
    assert shared_accounts.do(lambda tx: tx.db.exec_driver_sql(RECOUNT).all()) == []
