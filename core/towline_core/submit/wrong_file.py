"""Advice for when what was named is not the submit file at all."""

import os
import re
from pathlib import Path

from towline_core.errors import did_you_mean

_SCRIPT = re.compile(r"#!(?!.*(?:condor|towline))")
_QUEUE = re.compile(r"^[ \t]*queue\b", re.IGNORECASE | re.MULTILINE)


def fix_for_missing(path: Path) -> str | None:
    try:
        names = sorted(os.listdir(path.parent))
    except OSError:
        return None
    if path.name in names:
        return None
    completed = [name for name in names if name in (f"{path.name}.sub", f"{path.name}.submit", f"{path.name}.dag")]
    return f"Did you mean {completed[0]}?" if completed else did_you_mean(path.name, names)


def fix_for_script(text: str, name: str) -> str | None:
    if not _SCRIPT.match(text) or _QUEUE.search(text):
        return None
    if "\n#SBATCH" in text:
        return f"This is a Slurm script, not a submit file. Run it like `towline each --array 1-10 {name}`."
    command = name if "/" in name else f"./{name}"
    return (
        f"This is a script, not a submit file. Name it in one, as `executable = {name}`, "
        f"or run it like `towline each '{command} {{}}' ::: a b c`."
    )
