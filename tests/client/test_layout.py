"""A site is not trusted with the submitter's disk."""

import pytest

from towline._deliver.layout import landing


@pytest.mark.parametrize(
    "name, settings, path",
    [
        ("a", {}, "/home/a"),
        (".bashrc", {}, None),
        ("sub/a", {}, None),
        ("b", {"outputs": ["a"]}, None),
        ("ab/x", {"outputs": ["a"]}, None),
        (".hidden", {"outputs": [".hidden"]}, "/home/.hidden"),
        (".ssh/config", {"outputs": ["."]}, None),
        ("d/e/f", {"outputs": ["d/e"]}, "/home/e/f"),
        ("d/e/f", {"outputs": ["./d/e/"]}, "/home/f"),
        ("d/e/f", {"outputs": ["d/e"], "preserve_relative_paths": True}, "/home/d/e/f"),
        ("a", {"remaps": [["a", "/data/b"]]}, "/data/b"),
        ("a", {"remaps": [["a", "into/"]]}, "/home/into/a"),
        ("d/x", {"outputs": ["d"], "remaps": [["d", "run1"]]}, "/home/run1/x"),
    ],
)
def test_an_output_lands_only_where_the_submission_said(name, settings, path):
    assert landing(name, False, {"folder": "/home", **settings}) == path
