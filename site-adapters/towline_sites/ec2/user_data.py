"""What an instance runs, and how its output is found on the console."""

import re
from dataclasses import replace
from importlib.resources import files

from towline_core.site import SiteSpec
from towline_sites.adapter import Launch
from towline_sites.cloud.script import fetching_script, refuse_oversize
from towline_sites.shapes import minutes
from towline_sites.shell.words import word

_LONGEST = 16 * 1024
_TAIL = 4096
_CONSOLE_PREFIX = re.compile(r"^\[ *[\d.]+\] cloud-init\[\d+\]: ", re.MULTILINE)
# The job counts its wall time from its own start, but the instance's timer was set before root_setup.
_COUNT_ROOT_SETUP = "SECONDS=$((SECONDS + TOWLINE_SPENT))"


def user_data(spec: SiteSpec, launch: Launch, root_setup: str) -> str:
    if root_setup:
        spec = replace(spec, setup=f"{_COUNT_ROOT_SETUP}\n{spec.setup or ''}")
    script = (
        "#!/bin/bash\n"
        f"towline_tag={word(launch.tag)} towline_minutes={minutes(launch.shape)}\n"
        f"towline_root_setup={word(root_setup)}\n"
        # Every value in the job is on one line, among other words, so none can end this document.
        f"towline_job() {{ cat <<'TOWLINE_JOB'\n{fetching_script(spec, launch)}TOWLINE_JOB\n}}\n"
        f"{files(__package__).joinpath('instance.bash').read_text(encoding='utf-8')}"
    )
    refuse_oversize(script, _LONGEST, "EC2's user data")
    return script


def printed(console: str, tag: str) -> str:
    """Without the messages of booting and shutting down."""
    text = console.partition(f"{tag} begins")[2].partition(f"{tag} ends")[0]
    return _CONSOLE_PREFIX.sub("", text.replace("\r", "")).strip()[-_TAIL:]
