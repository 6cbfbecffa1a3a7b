"""What goes wrong in a storm. Each seed draws a few kinds, so that they meet often instead of drowning each other."""

from functools import partial

MESSAGE_FAULTS = (
    *("request lost", "request delayed", "request repeated"),
    *("reply lost", "reply delayed", "connection reset"),
)
COMMIT_FAULTS = ("broker killed before a commit", "broker killed after a commit", "commit failed")
_CHANGES = (None, None, "grant", "event", "event", "join", "leave", "checkpoint")
_JUMPS = (2.0, 90.0, 3600.0, 30 * 86400.0)


class Faults:
    def __init__(self, world):
        self._world, self._timeline, self._chance = world, world.timeline, world.timeline.chance
        self.of_broker = {
            "commits fail for a while": self._fail_commits,
            "disk full": self._fill_disk,
            "broker frozen": partial(self._freeze_broker, asleep=False),
            "broker asleep": partial(self._freeze_broker, asleep=True),
            "broker's clock jumps ahead": partial(self._jump, 1),
            "broker's clock jumps back": partial(self._jump, -1),
        }
        self.of_pilots = {
            "pilot killed": lambda pilot: pilot.die(guarded=True),
            "node lost": lambda pilot: pilot.die(guarded=False),
            "pilot frozen": lambda pilot: pilot.freeze(self._spell()),
            "node asleep": lambda pilot: pilot.freeze(self._spell(), asleep=True),
            "pilot evicted": lambda pilot: pilot.signal(),
            "owner returns": self._rest,
            "slot killed": lambda pilot: pilot.busy_slots and self._chance.choice(pilot.busy_slots).kill(),
            "pilot cut off": self._cut_off,
            "node's clock jumps ahead": partial(self._jump, 1),
            "node's clock jumps back": partial(self._jump, -1),
            "allocation preempted": lambda pilot: world.fleet.preempt(),
            "site cut off": lambda pilot: self._cut_off(*world.fleet.members),
        }

    def plan(self, seconds):
        chance, later, world = self._chance, self._timeline.outside.soon, self._world
        kinds = chance.sample([*COMMIT_FAULTS, *COMMIT_FAULTS, *self.of_broker, *self.of_pilots], chance.randint(2, 6))
        for _ in range(chance.randint(2, 8)):
            later(partial(self._strike, chance.choice(kinds)), max(0.0, chance.uniform(-0.5, seconds)))
        for _ in range(chance.choice((0, 2, 5))):
            later(self._let_a_user_act, chance.uniform(0, seconds))
        troubles = chance.sample(MESSAGE_FAULTS, chance.randint(0, 4))
        world.network.trouble = {kind: chance.choice((0.03, 0.1, 0.2)) for kind in troubles}
        later(self._end_storm, seconds)

    def _strike(self, kind):
        broker = self._world.broker
        if kind in COMMIT_FAULTS:
            broker.dooms.append((kind, self._chance.choice(_CHANGES)))
            return
        present = [broker] if kind in self.of_broker else self._world.fleet.pilots
        is_about_a_site = kind in ("allocation preempted", "site cut off")
        victims = [each for each in present if each.is_alive and not each.is_frozen]
        if victims := [each for each in victims if not is_about_a_site or each.options.batch]:
            victim = self._timeline.current = self._chance.choice(victims)
            self._timeline.count(kind, victim.name)
            (self.of_broker | self.of_pilots)[kind](victim)

    def _end_storm(self):
        self._timeline.note("world", "the storm is over")
        self._world.network.trouble, self._world.broker.dooms = {}, []

    def _let_a_user_act(self):
        users, sizes = self._world.users, self._world.oracle.sizes
        if sizes and self._timeline.happens(0.2):
            users.begin(users.fetch, self._chance.choice(list(sizes)))
        elif sizes:
            users.begin(users.steer_at_random, sizes)

    def _spell(self):
        return self._chance.choice((0.3, 1.5, 3.0)) * self._world.lease * self._chance.uniform(0.5, 1.0)

    def _fail_commits(self, broker):
        broker.fails_until = self._timeline.now + self._spell()

    def _fill_disk(self, broker):
        broker.store.room.shortage = "the disk is full"
        broker.soon(partial(setattr, broker.store.room, "shortage", None), self._spell())

    def _freeze_broker(self, broker, *, asleep):
        seconds = self._spell()
        broker.freeze(seconds, asleep=asleep)
        self._world.oracle.tenures.note_gap(seconds)

    def _jump(self, direction, process):
        process.skew += direction * self._chance.choice(_JUMPS)

    def _rest(self, pilot):
        pilot.happen(partial(pilot.conduct.rest, "its owner is using it"))
        pilot.happen(partial(pilot.conduct.rest, None), self._chance.uniform(0, 3))

    def _cut_off(self, *pilots):
        self._world.network.cut_until |= dict.fromkeys(pilots, self._timeline.now + self._spell())
