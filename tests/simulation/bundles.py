"""What users submit. A command's `plan` tells the simulated slots how its task behaves."""

import hashlib

INPUT = b"an input"

# For each: how often it is drawn, the most tasks, and the seconds of a step.
_KINDS = {
    "tiny": (25, 8, (0.005, 0.1)),
    "short": (22, 4, (0.2, 1.5)),
    "long": (25, 3, (1.1, 5.0)),
    "saving": (26, 2, (0.05, 1.5)),
    "straggling": (25, 6, (0.05, 0.3)),
    "poison": (2, 1, (0.01, 0.5)),
}


def draw_bundle(chance, nodes, in_place):
    """Its size and template. With several `nodes` of two CPUs, it is of gangs."""
    (kind,) = chance.choices(list(_KINDS), [weight for weight, _, _ in _KINDS.values()])
    _, most, seconds = _KINDS[kind]
    plan = {"seconds": seconds, "steps": 1, "fails": chance.choice((0, 0, 0.3, 0.8)), "kills": None}
    plan |= {"outputs": chance.choice((None, None, "own", "alike")), "max_retries": chance.randint(0, 2)}
    plan["straggles"] = kind == "straggling" and not in_place
    needs = {"max_retries": plan["max_retries"], "cpus": chance.choice((1, 1, 1, 2))}
    command = {"plan": plan, "inputs": [{"digest": hashlib.sha256(INPUT).hexdigest()}] * (chance.random() < 0.2)}
    if kind == "saving":
        plan |= {"steps": chance.randint(3, 7 if nodes == 1 else 3), "state": chance.choice(("inline", "own", "alike"))}
        needs["checkpoints"], command["checkpointing"], command["vacate_time"] = True, {"exit_code": 85}, 2.0
    if kind == "poison":
        plan["kills"] = chance.choice(("pilot", "pilot", "node"))
    elif in_place:
        needs["in_place"], command["folder"] = True, "/shared"
    if plan["straggles"]:
        needs["duplicate_stragglers"] = True
    elif nodes > 1:
        needs, most = needs | {"cpus": 1, "mpi_ranks": chance.randint(3, 2 * nodes)}, min(most, 2)
    return chance.randint((most + 1) // 2, most), {"command": command, "needs": needs, "delivery": {"stdout": "out"}}
