"""`site init`, and the draft that `--site auto` stands for."""

from pathlib import Path
from typing import Annotated

import typer

from towline.cli.arguments import AsJson
from towline.cli.output import note, print_json, say
from towline_core.errors import InputError, TowlineError
from towline_core.site import BATCH_KINDS, SiteSpec


def site_init(
    ssh: Annotated[str | None, typer.Option(metavar="DEST", help="The login node, if it is not this machine.")] = None,
    ssh_option: Annotated[
        list[str] | None, typer.Option(metavar="WORD", help="One word of ssh's options. Repeat it for each.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The site's name, if not the cluster's.")] = None,
    kind: Annotated[str | None, typer.Option(help=f"Look only for one of {', '.join(BATCH_KINDS)}.")] = None,
    account: Annotated[str | None, typer.Option(help="Whom to bill.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="SITE.toml", help="Write to this new file.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Draft a site file from a cluster's own queues. No job is queued."""
    from towline_sites.survey import draft_site

    if output and output.exists():
        raise InputError(f"{output} exists already", fix="Name a new file, or remove that one.")
    draft = draft_site(ssh=ssh, ssh_options=ssh_option or (), name=name, kind=kind, account=account)
    if output:
        with output.open("x", encoding="utf-8") as file:
            file.write(draft.text)
    if as_json:
        print_json({"toml": draft.text, "site": draft.spec and draft.spec.to_dict(), "refusals": draft.refusals})
    elif not output:
        say(draft.text.rstrip("\n"))
    if not draft.spec:
        raise _no_shape(draft.refusals, "Correct one of the draft's shapes and uncomment it, or try --account.")
    for refusal in draft.refusals:
        note(refusal)
    note(f"Drafted {_summary(draft.spec)}.")
    note(f"{'Read' if output else 'Save and read'} it, then try: towline site test {output or 'SITE.toml'}")


def auto_site() -> SiteSpec:
    from towline_sites.survey import draft_site

    draft = draft_site()
    if not draft.spec:
        raise _no_shape(draft.refusals, "Run towline site init -o site.toml, correct a shape, and pass that file.")
    note(f"Using {_summary(draft.spec)}. `towline site init` prints this as a file to edit.")
    return draft.spec


def _summary(spec: SiteSpec) -> str:
    return f"site {spec.name} ({spec.kind}): {'; '.join(shape.describe() for shape in spec.shapes)}"


def _no_shape(refusals: list[str], fix: str) -> TowlineError:
    return TowlineError("\n".join(["found no ordinary queue that takes your jobs", *refusals]), fix=fix)
