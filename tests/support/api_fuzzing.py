"""Send the application odd requests, and see that neither they nor anyone's later ones get a 500.

Schemathesis only generates requests here. They are sent by `Application`, which never leaves this process.
"""

import json
import re
from collections import Counter
from functools import cache
from urllib.parse import quote

import httpx
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.config import SchemathesisConfig
from schemathesis.core import NOT_SET

from support.access import RULES, call_for
from support.api_samples import ABSENT, BAD_VALUES, NUMBERS, TEXTS, WIDE_NUMBERS, samples
from support.application import Call
from towline_broker.pilots.granting import wake_for_work
from towline_broker.sites import planning
from towline_broker.tasks.periodic import PeriodicJudge
from towline_broker.why.explain import can_progress

_CHANGING = ("POST", "PUT", "PATCH", "DELETE")
_BAD_WORDS = [str(value) for value in (*NUMBERS, *WIDE_NUMBERS, *TEXTS, 5000 * "9") if value not in ("", "../..")]


class Fuzzer:
    def __init__(self, world):
        self.world = world
        self.statuses = Counter()
        self.samples = samples(world)
        document = world.ask(world.tokens["owner"], "GET", "/openapi.json")
        self.schema = schemathesis.openapi.from_dict(document, config=SchemathesisConfig.from_dict({}))
        self.routes = sorted(f"{method.upper()} {path}" for path, item in document["paths"].items() for method in item)
        self._parameters = cache(lambda route: document["paths"][route.split()[1]][route.split()[0].lower()])

    def generate(self, route, examples, *, derandomize=True, **options):
        """What Schemathesis makes of the route's description, well-formed or not, with real ids mixed in."""
        method, path = route.split()
        operation, rule = self.schema[path][method], RULES[route]
        real = {"number": self.world.running, "index": 0, **rule.values(self.world)}
        cases = st.one_of([operation.as_strategy(mode) for mode in schemathesis.GenerationMode])

        @settings(
            max_examples=examples,
            derandomize=derandomize,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(cases, st.randoms(use_true_random=False))
        def run(case, chance):
            holes = {
                name: real[name] if chance.random() < 0.8 else _escaped(value)
                for name, value in (case.path_parameters or {}).items()
            }
            body = None if case.body is NOT_SET else case.body
            if isinstance(body, dict) and isinstance(real.get("body"), dict) and chance.random() < 0.7:
                body = real["body"] | {key: value for key, value in body.items() if chance.random() < 0.3}
            query = "&".join(f"{_escaped(key)}={_escaped(value)}" for key, value in (case.query or {}).items())
            call = Call(
                method, path.format(**holes) + f"?{query}", body if _is_json(body) else bytes(str(body), "utf-8")
            )
            self.attempt(rule.audience.rightful, call, **options)

        run()

    def spoilings(self, name):
        """The sample with one value at a time replaced by each bad one."""
        who, call, focus = self.samples[name]
        if call.body is not None and not isinstance(call.body, bytes):
            for body in _spoilt(json.loads(json.dumps(call.body)), focus):
                yield who, call._replace(body=None if body is ABSENT else body)
        for parameter in self._parameters(name).get("parameters", ()) if name in self.routes else ():
            for word in map(_escaped, _BAD_WORDS):
                if parameter["in"] == "path":
                    yield who, call_for(name, self.world, **{parameter["name"]: word})
                else:
                    others = httpx.QueryParams(call.query).remove(parameter["name"])
                    yield who, call._replace(path=f"{call.path}?{others}&{parameter['name']}={word}", query=None)

    def attempt(self, who, call, on_failure=None, *, goes_on=True):
        """Gives the status. With `goes_on`, a request that is taken is followed by the rest of the broker's work."""
        world, status = self.world, 500
        try:
            status = world.send(call, world.tokens.get(who)).status_code
            assert status < 500
            if goes_on and status == 200 and call.method in _CHANGING:
                self._go_on(call)
        except Exception as error:
            error.add_note(f"as {who}: {call!a}"[:3000])
            if on_failure is None:
                raise
            on_failure(error, who, call)
        finally:
            self.statuses[status] += 1
            if call.method in _CHANGING and status in (200, 500):
                world.put_back()
        return status

    def _go_on(self, call):
        """Whatever was stored, a shared pilot gets and ends tasks, the chores run, and everyone can look."""
        world, broker = self.world, self.world.broker
        if call.path.startswith("/v1/drafts/open/tasks"):
            self._look(Call("GET", "/v1/drafts/open/misfits"), "owner")
            self._look(Call("POST", "/v1/drafts/open/publication", {"size": 4}), "owner")
        named = re.match(r"/v1/bundles/(\d+)", call.path)
        touched = named[1] if named else world.draft if call.path.startswith("/v1/drafts/") else world.running
        self._look_at(touched, "why")
        for site_id in world.do(broker.sites.all):
            world.do(planning.next_steps, broker, site_id)
        world.do(wake_for_work, broker)
        world.do(can_progress, broker)
        if self._look(Call("POST", "/v1/pilot/wake", {"pilot": ""}), "admin's pilot"):  # its token still holds
            pilot = world.pilot(token=world.tokens["admin's pilot"], cpus=8)
            world.wait(PeriodicJudge(broker).round())
            world.now += 1
            pilot.end_all().sync().leave()
        self._look_at(touched, "why", "tasks", "advice", "deliveries", "endings", "tasks/0/attempts", "tasks/2/streams")
        for path in (
            "bundles",
            "pilots",
            "sites",
            "sites/new",
            "usage",
            "usage/report",
            "audit",
            f"site-tests/{world.test_tag}",
        ):
            self._look(Call("GET", f"/v1/{path}"), "admin")

    def _look_at(self, number, *views):
        self._look(Call("GET", f"/v1/bundles/{self.world.mallorys}/why"), "other user", is_bystander=True)
        for view in views:
            self._look(Call("GET", f"/v1/bundles/{number}/{view}"), "owner")

    def _look(self, call, who, *, is_bystander=False):
        reply = self.world.send(call, self.world.tokens[who])
        assert reply.status_code in (200, 401) if is_bystander else reply.status_code < 500, (call, reply.text)
        return json.loads(reply.content, parse_constant=_not_json) if reply.status_code == 200 else None


def _not_json(constant):
    raise AssertionError(f"an answer holds {constant}, which is not JSON")


def _spoilt(value, focus):
    yield from () if focus else BAD_VALUES
    if isinstance(value, dict):
        for key in focus[:1] or value:
            for bad in _spoilt(value[key], focus[1:]):
                yield {name: other for name, other in (value | {key: bad}).items() if other is not ABSENT}
    elif isinstance(value, list):
        for place in focus[:1] or range(len(value)):
            for bad in _spoilt(value[place], focus[1:]):
                yield [*value[:place], *([] if bad is ABSENT else [bad]), *value[place + 1 :]]


def _escaped(value):
    return quote(str(value), safe="", errors="surrogatepass").replace(".", "%2E")


def _is_json(value):
    try:
        return bool(json.dumps(value))
    except TypeError:
        return False
