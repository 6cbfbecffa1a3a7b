"""`backup`, `restore`, `check` and `move-store`."""

import os
import shlex
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from towline._embedded.windows import refuse_on_windows
from towline._home import home_folder
from towline._warnings import warn
from towline.cli.arguments import AsJson
from towline.cli.output import ON_VARIABLE, report
from towline.cli.placing import chosen_place
from towline_core.errors import InputError
from towline_core.wording import counted, listed
from towline_wire.units import format_size

if TYPE_CHECKING:
    from towline._embedded.upkeep import Upkeep
    from towline_broker.operations.check import Report

_DB = "TOWLINE_DB"
Database = Annotated[
    str | None,
    typer.Option(metavar="URL", envvar=_DB, help="The broker's. Default: what this home last served."),
]

_MOST_SHOWN = 20


def backup(
    destination: Annotated[Path, typer.Argument(metavar="DEST", help="A new folder, or an earlier backup to renew.")],
    db: Database = None,
    as_json: AsJson = False,
) -> None:
    """Copy the store, its files and the certificate of the broker in TOWLINE_HOME, which may be serving."""
    written = _upkeep("backup", db).back_up(destination.absolute())
    manifest = written.manifest
    document = {
        "backup": str(destination.absolute()),
        "created": manifest.created,
        "blobs": manifest.blobs,
        "copied_bytes": written.copied_bytes,
        "lacking": len(manifest.lacking),
    }
    what = f"the store and {counted(manifest.blobs, 'file')} of {format_size(manifest.blob_bytes)}"
    report(as_json, document, f"Backed up {what} to {destination}, copying {format_size(written.copied_bytes)}.")
    if manifest.lacking:
        warn(f"it lacks {counted(len(manifest.lacking), 'file')} that the broker has lost; use `towline check`")
        raise typer.Exit(1)


def restore(
    backup: Annotated[Path, typer.Argument(metavar="BACKUP", help="A folder that `towline backup` wrote.")],
    db: Database = None,
    as_json: AsJson = False,
) -> None:
    """Put a backup in TOWLINE_HOME, whose broker must be stopped. What was there is moved aside."""
    restored = _upkeep("restore", db).restore(backup.absolute())
    created, replaced = restored.manifest.created, list(map(str, restored.replaced))
    lines = [f"Restored the backup of {time.strftime('%F %T', time.localtime(created))}."]
    lines += [f"What was there is now in {' and '.join(replaced)}."] if replaced else []
    if schema := restored.replaced_schema:
        lines.append(f"The database's earlier tables are now in its schema {schema}.")
    lines.append(f"Start the broker as before. The next bundle will be number {restored.next_bundle}.")
    document = {
        "created": created,
        "replaced": replaced,
        "replaced_schema": restored.replaced_schema,
        "next_bundle": restored.next_bundle,
        "revocations_kept": restored.knows_later,
    }
    report(as_json, document, "\n".join(lines))
    if not restored.knows_later:
        warn("tokens that were revoked since then, and users who were disabled, have their access back")
    if lacking := len(restored.manifest.lacking):
        warn(f"the broker had already lost {counted(lacking, 'file')} by then; use `towline check`")


def check(
    backup: Annotated[Path | None, typer.Argument(metavar="[BACKUP]", help="Verify this backup instead.")] = None,
    repair: Annotated[bool, typer.Option("--repair", help="Mend what is safe to. Stop the broker first.")] = False,
    db: Database = None,
    as_json: AsJson = False,
) -> None:
    """Verify the store and the files of the broker in TOWLINE_HOME. Exits with 1 if anything is damaged."""
    if backup and (repair or db not in (None, os.environ.get(_DB))):
        raise InputError("--repair and --db are for a broker's store, not for a backup", fix="Leave them out.")
    upkeep = _upkeep("check", None if backup else db)
    from towline_broker.operations.restore import check_backup

    repaired = upkeep.repair() if repair else []
    found = check_backup(backup) if backup else upkeep.check()
    document = {
        "ok": not found.problems,
        "problems": [
            {key: getattr(each, key) for key in ("kind", "cause", "bundles", "fix")} for each in found.problems
        ],
        **{key: getattr(found, key) for key in ("bundles", "tasks", "blobs")},
        "orphans": len(found.orphans),
        "orphan_bytes": sum(found.orphans.values()),
        "repaired": repaired,
    }
    report(as_json, document, "\n".join([*(f"Repair {each}." for each in repaired), *_findings(found)]))
    if found.problems:
        raise typer.Exit(1)


def move_store(
    url: Annotated[str, typer.Argument(metavar="POSTGRESQL_URL", help="Of an empty database.")],
    db: Annotated[
        str | None, typer.Option(metavar="URL", help="sqlite:///PATH. Default: the file last served.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Move the SQLite store of TOWLINE_HOME, whose broker must be stopped, into PostgreSQL."""
    upkeep = _upkeep("move-store", db)
    from towline_broker.store.locations import locate, public

    target = locate(url)
    if isinstance(target, Path):
        raise InputError("a store can only be moved into PostgreSQL", fix="Write postgresql://USER@HOST/NAME.")
    moved = upkeep.move_to(target)
    lines = (
        f"Moved {counted(moved.bundles, 'bundle')} and {counted(moved.tasks, 'task')}, and read every row back.",
        f"The old store is now {moved.old_file}, and is yours to remove.",
        f"Its files stay in {moved.blobs}. Brokers on other machines must reach them there, or be given --blobs.",
        f"Start the broker as before, with --db {shlex.quote(public(target))}",
    )
    document = {"bundles": moved.bundles, "tasks": moved.tasks, "replaced": str(moved.old_file)}
    report(as_json, document, "\n".join(lines))


def _findings(found: "Report") -> list[str]:
    lines = []
    for problem in found.problems[:_MOST_SHOWN]:
        numbers = listed(list(map(str, problem.bundles)), 10)
        affected = f" (bundle{'s' * (len(problem.bundles) > 1)} {numbers})" if problem.bundles else ""
        lines += [f"Damage: {problem.cause}{affected}", f"  {problem.fix}"]
    if len(found.problems) > _MOST_SHOWN:
        lines.append(f"There are {len(found.problems):,} problems in all; --json lists them.")
    if not found.problems:
        sizes = f"{counted(found.bundles, 'bundle')}, {counted(found.tasks, 'task')} and {counted(found.blobs, 'file')}"
        lines.append(f"No damage in {sizes}.")
    if found.orphans:
        unused = f"{counted(len(found.orphans), 'file')}, of {format_size(sum(found.orphans.values()))}"
        lines.append(f"Nothing uses {unused}. That is harmless, and `towline check --repair` frees the space.")
    return lines


def _upkeep(command: str, db: str | None) -> "Upkeep":
    refuse_on_windows(f"use `{command}`")
    if chosen_place():
        fix = f"Run it there, or leave out --on and unset {ON_VARIABLE}."
        raise InputError(f"`{command}` concerns this machine, and cannot act on a login node", fix=fix)
    # It needs file locks that Windows lacks.
    from towline._embedded.upkeep import Upkeep
    from towline_broker.store.locations import locate

    return Upkeep(home_folder(), None if db is None else locate(db))
