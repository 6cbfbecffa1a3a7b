"""Run a page's `sh` and `python` blocks as a reader would: in order, in one shell.

A comment `<!-- needs: WORD -->` on the line before a block says what it needs. At the end of a command, `# prints TEXT`
and `# exits N` are checked. Any other command must succeed.
"""

import re
import shlex
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import forks

CHECKOUT = Path(__file__).parents[2]

_BLOCK = re.compile(r"^(?:<!-- needs: (\w+) -->\n)?```(sh|python)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_PRINTS = re.compile(r"^(.*?) +# prints (.*)$", re.MULTILINE)
_EXITS = re.compile(r"^(.*?) +# exits (\d+)$", re.MULTILINE)
# Imports are most of what the commands cost, so the shell asks us for a fork, on a line that is its standard input.
_FORKING = """
towline() {
    printf '%s\\0' "$PWD" "$@" >~/.asked; echo >&0; read -r answer
    cat ~/.stdout; cat ~/.stderr >&2; return "$answer"
}
"""


def blocks(page):
    """Each as what it needs or "", its language and its text."""
    found = _BLOCK.findall((CHECKOUT / page).read_text())
    assert {need for need, _, _ in found} <= {"", "make", "install", "cluster"}
    return found


def follow(page, towline, having=()):
    """Gives all that was printed. With nothing but the blocks that need nothing, `towline` is a fork."""
    steps = [_step(language, text) for need, language, text in blocks(page) if need in ("", *having)]
    script = "\n".join(steps if having else [_FORKING, *steps])
    path = f"{towline.work}/bin:{Path(sys.executable).parent}:{towline.env['PATH']}"
    ours, its = socket.socketpair()
    with ours, ThreadPoolExecutor() as threads, its:
        threads.submit(_serve, ours, towline)
        done = subprocess.run(
            ["bash", "--norc", "-exo", "pipefail", "-c", script],
            cwd=CHECKOUT if "install" in having else towline.work,
            env=towline.env | {"HOME": str(towline.work), "PATH": path},
            stdin=subprocess.DEVNULL if having else its,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=280,
        )
    assert done.returncode == 0, done.stdout
    assert "Traceback" not in done.stdout, done.stdout
    return done.stdout


def _step(language, text):
    if language == "python":
        return f"python -c {shlex.quote(text)} </dev/null"
    text = _PRINTS.sub(lambda line: f'printed=$({line[1]}); test "$printed" = {shlex.quote(line[2])}', text)
    return _EXITS.sub(r"status=0; \1 || status=$?; test $status = \2", text)


def _serve(line, towline):
    with line:
        while line.recv(1):
            folder, *words, _ = (towline.work / ".asked").read_text().split("\0")
            done = forks.run([*forks.FORKED, *words], cwd=folder, env=towline.env, stdin="", timeout=240)
            (towline.work / ".stdout").write_text(done.stdout)
            (towline.work / ".stderr").write_text(done.stderr)
            line.sendall(b"%d\n" % done.returncode)
