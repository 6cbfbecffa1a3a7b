"""Sites as JSON: what the store keeps and the broker is sent."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from towline_core.errors import InputError
from towline_core.site import Shape, SiteSpec
from towline_wire.units import GB

LARGE = Shape(8, 7200.0, 32 * GB, gpus=1, nodes=2, queue="gpu", directives=("--exclusive",))
SPEC = SiteSpec("lab", "slurm", (Shape(1, 90.0), LARGE), users=("bob",), attributes={"Tags": ["a"], "Fast": True})

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(st.text(max_size=4), values, max_size=3),
    max_leaves=4,
)


def through_json(data):
    return json.loads(json.dumps(data, allow_nan=False))


def test_sites_and_shapes_survive_json():
    assert through_json(SPEC.to_dict()) == SPEC.to_dict()
    assert SiteSpec.from_dict(through_json(SPEC.to_dict())) == SPEC
    assert Shape.from_dict(through_json(LARGE.to_dict())) == LARGE


def test_a_shape_describes_itself():
    assert Shape(1, 90).describe() == "1 CPU for 1m30s"
    assert LARGE.describe() == "2 nodes of 8 CPUs, 32 GB, 1 GPU for 2h in queue gpu"


@pytest.mark.parametrize(
    "change",
    [
        {"name": "a/b"},
        {"name": "a\n"},
        {"name": None},
        {"kind": "a b"},
        {"ssh": "-oProxyCommand=x"},
        {"start": "1 +"},
        {"setup": "\ud800"},
        {"shapes": []},
        {"shapes": [None]},
        {"shapes": [{"cpus": 1, "walltime": "2h"}]},
        {"shapes": [{"cpus": 1, "walltime": 10**400}]},
        {"shapes": [{"cpus": 1, "walltime": 60, "memory": 512}]},
    ],
)
def test_json_is_checked_as_strictly_as_a_file(change):
    with pytest.raises(InputError):
        SiteSpec.from_dict(SPEC.to_dict() | change)


@settings(derandomize=True, database=None, deadline=None)
@given(st.sampled_from([None, *SPEC.to_dict(), *LARGE.to_dict()]), JSON)
def test_any_json_is_refused_or_survives_another_round(key, value):
    data = SPEC.to_dict()
    (data if key in data else data["shapes"][1])[key] = value
    try:
        spec = SiteSpec.from_dict(data if key else value)
    except InputError as error:
        assert error.cause
    else:
        assert SiteSpec.from_dict(through_json(spec.to_dict())) == spec
