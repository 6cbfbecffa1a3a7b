from hypothesis import given, settings
from hypothesis import strategies as st

from towline_pilot.masking import Mask

SECRETS = ["hunter22", "hunter22-and-more", "-----BEGIN\nsecond line\n", "1"]
PIECES = ["hunter22", "hunter22-and-more", "second line", "hunt", "1", " ", "\n"]


def masked(*blocks):
    passed = bytearray()
    mask = Mask(SECRETS, passed.extend)
    for block in blocks:
        mask.write(block)
    mask.flush()
    return bytes(passed)


def test_each_line_of_a_secret_is_masked_unless_it_is_short():
    assert masked(b"a hunter22-and-more, 1 second line hunter2") == b"a ***, 1 *** hunter2"


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES)), st.integers(1, 20))
def test_it_does_not_matter_where_the_stream_is_cut(pieces, size):
    whole = "".join(pieces).encode()
    assert masked(*(whole[at : at + size] for at in range(0, len(whole), size))) == masked(whole)
