"""What holds for every batch system, beyond what holds for every adapter."""

import pytest

from support.batch import real
from towline_core.errors import InputError
from towline_core.site import Shape
from towline_sites import SiteError

pytestmark = [
    pytest.mark.parametrize("kind", [real("slurm"), "pbs", "torque", real("gridengine"), "lsf"]),
    pytest.mark.usefixtures("cluster"),
]

SMALL = Shape(2, 600)


def test_an_unknown_queue_is_refused_for_certain_and_its_name_stays_text(site, stand_in, tmp_path):
    shape = Shape(1, 60, queue=f"nope$(touch {tmp_path}/ran)")
    with pytest.raises(InputError, match="shape 2 of site lab"):
        site(SMALL, shape).check()
    with pytest.raises(SiteError) as raised:
        site().submit(stand_in.launch(shape))
    assert not raised.value.uncertain
    assert (site().poll(), (tmp_path / "ran").exists()) == ({}, False)


def test_a_directive_cannot_rename_the_job(site, kind):
    directive = "-J mine" if kind in ("slurm", "lsf") else "-N mine"
    with pytest.raises(InputError, match="would change how Towline runs the job"):
        site(Shape(1, 60, directives=(directive,))).check()
