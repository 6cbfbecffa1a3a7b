"""Programs, scripts and files that were written for a release keep working."""

from support.surface import offered, recorded


def test_the_public_surface_is_the_recorded_one():
    now, promised = offered(), recorded()
    gone, new = "\n".join(sorted(promised - now)), "\n".join(sorted(now - promised))
    assert not gone, f"Users rely on these, which were removed or changed:\n{gone}"
    assert not new, f"These are new. If they are to be kept for ever, run tools/record-surface:\n{new}"
