"""What `--help` says."""

import re

import pytest
from typer.testing import CliRunner

from towline.cli import application


def help_of(*words):
    return re.sub(r"\x1b\[[\d;]*m", "", CliRunner().invoke(application(*words[:1]), [*words, "--help"]).output)


@pytest.mark.parametrize("command", ["", "run", "each", "site", "site drain", "token create"])
def test_it_shows_no_python_type(command):
    said = help_of(*command.split())
    assert "--help" in said and not re.search("<(bool|str|int|float|list|path)", said, re.IGNORECASE)


def test_the_usage_line_is_what_one_would_type():
    assert "run [OPTIONS] FILE [NAME=VALUE]... " in help_of("run")
    assert "words" not in help_of("completion")
