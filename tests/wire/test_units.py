import pytest

from towline_wire.units import GB, MB, format_duration, format_size, parse_duration, parse_size


@pytest.mark.parametrize(
    "text, size",
    [("512MB", 512 * MB), ("4G", 4 * GB), ("4 GiB", 4 * GB), ("1.5gb", 1536 * MB), ("64", 64 * MB), ("7B", 7)],
)
def test_sizes_are_binary(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize(
    "text, seconds",
    [
        ("90s", 90),
        ("20m", 1200),
        ("2h", 7200),
        ("1-00:00:00", 86400),
        ("02:30:00", 9000),
        ("1h 30 min", 5400),
        ("5", 5),
    ],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("parse", [parse_size, parse_duration])
@pytest.mark.parametrize("text", ["", "lots", "-1", "1,5", "30:00", "2 months", "nan"])
def test_anything_doubtful_is_refused_with_an_example(parse, text):
    with pytest.raises(ValueError, match="write it like"):
        parse(text)


def test_what_is_printed():
    assert [format_size(size) for size in (12, 1536 * MB, 64 * GB)] == ["12 B", "1.5 GB", "64 GB"]
    assert [format_duration(time) for time in (0.31, 59.7, 5400, 86400 + 60)] == ["0.3s", "1m", "1h30m", "1d"]
