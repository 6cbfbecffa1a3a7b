"""The batch script, for a node that is told little: it fetches the pilot from the broker."""

from importlib.resources import files
from shlex import quote

from towline_core.errors import InputError
from towline_core.site import Shape, SiteSpec
from towline_sites.adapter import TAG_PREFIX, Launch
from towline_sites.script import Dialect, batch_script
from towline_sites.shell.words import word
from towline_wire.brokers import split_urls
from towline_wire.sync import ZIPAPP_ROUTE
from towline_wire.tls import parse_pin

# Counted from the script's start, so that the second try, which is for reporting the failure, is brief.
_PATIENCE = '"$((SECONDS < 110 ? 120 - SECONDS : 10))"'


def fetching_script(spec: SiteSpec, launch: Launch) -> str:
    """For the input of `bash -s`, which reads all of it before it runs any. It holds the token."""
    program = quote(files(__package__).joinpath("fetch.py").read_text(encoding="utf-8"))
    pin = next(map(parse_pin, _values(launch, "--pin=")), "")
    urls = [url for given in _values(launch, "--url=") for url in split_urls(given)]
    arguments = " ".join(map(word, [ZIPAPP_ROUTE, pin, *urls]))
    fetch = f'towline_token | "$towline_python" -I -S -c {program} {_PATIENCE} {arguments}'
    return f"{{\nexec </dev/null\n{batch_script(spec, launch, Dialect(fetch_zipapp=fetch))}\n}}\n"


def trial_launch(shape: Shape) -> Launch:
    """As large as a real one, to check a shape with."""
    arguments = [f"--url=https://{'broker.' * 20}invalid", f"--pin={'0' * 64}", *["--placeholder=7200.0"] * 4]
    return Launch(f"{TAG_PREFIX}{'0' * 12}", shape, b"", "0" * 64, arguments)


def refuse_oversize(script: str, limit: int, carrier: str) -> None:
    excess = len(script.encode()) - limit
    if excess > 0:
        cause = f"setup is {excess} bytes too long for {carrier}, which holds {limit} bytes with Towline's own script"
        raise InputError(cause, fix="Shorten it: put its lines in the image, or in a file that setup downloads.")


def _values(launch: Launch, option: str) -> list[str]:
    return [argument.removeprefix(option) for argument in launch.pilot_args if argument.startswith(option)]
