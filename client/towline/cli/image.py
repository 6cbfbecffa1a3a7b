"""`towline image`: build and inspect container images."""

import json
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from textwrap import indent
from typing import Annotated

import typer

from towline._embedded.windows import refuse_on_windows
from towline.cli.arguments import AsJson
from towline.cli.output import report
from towline_containers import ContainerError, images, recipes
from towline_containers.formats import first_bytes, is_definition, is_packed_image
from towline_containers.references import is_url
from towline_core.errors import InputError, TowlineError, did_you_mean

app = typer.Typer(help="Build and inspect container images, and print recipes.", no_args_is_help=True)

_SOURCES = "SOURCE is a definition file, a folder that holds a root file system, a SIF, or docker://NAME:TAG."


@app.command()
def build(
    source: Annotated[str, typer.Argument(help="A definition file, a root folder, a SIF, or docker://NAME:TAG.")],
    output: Annotated[str | None, typer.Argument(help="The image to write. Default: named after SOURCE.")] = None,
    sandbox: Annotated[bool, typer.Option("--sandbox", help="Write a folder instead of a SIF.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing image.")] = False,
    as_json: AsJson = False,
) -> None:
    """Build an image for container_image. Apptainer's order, OUTPUT SOURCE, is understood too."""
    if output is not None and _is_reversed(source, output, sandbox):
        source, output = output, source
    _check_source(source)
    target = _target(source, output, sandbox)
    _check_target(target, force)
    # Built beside its place and then renamed, so that a failed build leaves nothing and spoils no older image.
    with _as_towline_errors(), tempfile.TemporaryDirectory(prefix=".towline-build-", dir=target.parent) as folder:
        built = Path(folder, "new").absolute()
        images.build(source if is_url(source) else os.path.abspath(source), built, sandbox=sandbox, show=_show)
        _check_target(target, force)
        if os.path.lexists(target) and (sandbox or target.is_dir()):
            target.rename(Path(folder, "old"))
        built.replace(target)
    if as_json:
        print(json.dumps({**_summary(target), "source": source}))
    else:
        print(f"Built {target} ({_size(target) / 2**20:.1f} MB). Use it with: container_image = {target}")


@app.command()
def inspect(image: Annotated[str, typer.Argument(help="A SIF or an image folder.")], as_json: AsJson = False) -> None:
    """Show an image's labels, environment, entry point and definition."""
    if is_url(image):
        raise InputError(f"{image} is not on this machine.", fix=f"Fetch it first: towline image build {image}")
    path = Path(image)
    _check_readable(path, "Name a SIF or an image folder.")
    if not _is_image(path):
        fix = f"Build it first: towline image build {image}" if _is_recipe(image) else "Name a SIF or an image folder."
        raise InputError(f"{image} is not an image.", fix=fix)
    with _as_towline_errors():
        found = images.inspect(path)
    report(as_json, {**_summary(path), **found._asdict()}, _describe(path, found))


@app.command()
def recipe(
    name: Annotated[str | None, typer.Argument(help="broker, pilot or mpi. Default: list them.")] = None,
    apptainer: Annotated[bool, typer.Option("--apptainer", help="An Apptainer definition instead.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print the Containerfile of an image for a broker, a pilot or MPI tasks."""
    if name is None:
        listed = "\n".join(f"{each:8}{summary}" for each, summary in recipes.SUMMARIES.items())
        print(json.dumps(recipes.SUMMARIES) if as_json else listed)
        return
    if name not in recipes.SUMMARIES:
        fix = did_you_mean(name, list(recipes.SUMMARIES)) or f"Choose one of {', '.join(recipes.SUMMARIES)}."
        raise InputError(f"There is no recipe named {name}.", fix=fix)
    text = recipes.recipe(name, apptainer=apptainer)
    if text is None:
        fix = "Build and save it with Podman or Docker, then run: towline image build docker-archive:FILE"
        raise InputError(f"The {name} recipe has no Apptainer definition.", fix=fix)
    print(json.dumps({"name": name, "recipe": text}) if as_json else text.rstrip())


@contextmanager
def _as_towline_errors() -> Iterator[None]:
    refuse_on_windows("build or inspect images")
    try:
        yield
    except ContainerError as error:
        raise TowlineError(error.cause, fix=error.fix) from None
    except OSError as error:
        raise TowlineError(str(error), fix="Check the permissions and the free space there.") from None


def _show(line: str) -> None:
    print(line, end="", file=sys.stderr, flush=True)


def _is_reversed(first: str, second: str, sandbox: bool) -> bool:
    """Whether the arguments make sense only as OUTPUT SOURCE."""
    if _is_recipe(first) or _is_recipe(second):
        return not _is_recipe(first)
    if sandbox:
        return os.path.isfile(second) and not os.path.isfile(first) and _is_image(Path(second))
    return _is_root(Path(second)) and not os.path.isdir(first)


def _is_recipe(word: str) -> bool:
    """Whether this can be a source and never an output."""
    return is_url(word) or word.endswith(".def") or is_definition(first_bytes(Path(word)))


def _is_root(path: Path) -> bool:
    return any(os.path.lexists(path / name) for name in (".singularity.d", "bin", "usr", "etc"))


def _is_image(path: Path) -> bool:
    return _is_root(path) or is_packed_image(path)


def _check_readable(path: Path, fix: str) -> None:
    if not os.path.exists(path):
        beside = [str(path.parent / name) for name in os.listdir(path.parent)] if os.path.isdir(path.parent) else []
        raise InputError(f"{path} does not exist.", fix=did_you_mean(str(path), beside) or fix)
    if not os.access(path, os.R_OK):
        raise InputError(f"{path} cannot be read.", fix="Check its permissions.")


def _check_source(source: str) -> None:
    if is_url(source):
        return
    path = Path(source)
    _check_readable(path, f"For an image in a registry, write docker://{source}" if ":" in source else _SOURCES)
    start = first_bytes(path)
    if _is_image(path) or is_definition(start):
        return
    if path.is_dir():
        raise InputError(f"{source} holds no root file system: it has no bin, usr or etc.", fix=_SOURCES)
    if re.search(rb"(?m)^FROM\s", start):
        raise InputError(
            f"{source} is a Dockerfile, which Apptainer cannot read.",
            fix="Build it with Docker or Podman, and give docker-daemon:NAME:TAG or docker-archive:FILE.tar as SOURCE.",
        )
    raise InputError(f"{source} is neither an image nor a definition file: it has no `Bootstrap:` line.", fix=_SOURCES)


def _target(source: str, output: str | None, sandbox: bool) -> Path:
    if output is None:
        return Path(_default_name(source, sandbox))
    if _is_recipe(output):
        raise InputError(f"Both {source} and {output} are sources.", fix="Give one, and a name such as image.sif.")
    path = Path(output)
    # Like cp, write into a folder. Only a sandbox may take the place of one.
    into_folder = not (path / ".singularity.d").exists() if path.is_dir() else output.endswith("/") and not sandbox
    return path / _default_name(source, sandbox) if into_folder else path


def _default_name(source: str, sandbox: bool) -> str:
    if is_url(source):
        name = (
            re.split("[/:]", source, maxsplit=1)[1].rstrip("/").rpartition("/")[2].partition("@")[0].replace(":", "_")
        )
    else:
        name = Path(source).resolve().name
    return re.sub(r"\.(def|sif|tar)$", "", name) + ("" if sandbox else ".sif")


def _check_target(target: Path, force: bool) -> None:
    if not target.parent.is_dir():
        raise InputError(f"The folder {target.parent} does not exist.", fix="Create it, or choose another OUTPUT.")
    if not os.path.lexists(target):
        return
    if target.is_dir() and not (target / ".singularity.d").exists():
        raise InputError(f"{target} is a folder, and not an image that may be replaced.", fix="Choose another OUTPUT.")
    if not force:
        raise InputError(f"{target} already exists.", fix="Choose another OUTPUT, or replace it with --force.")


def _size(image: Path) -> int:
    if not image.is_dir():
        return image.stat().st_size
    return sum(os.lstat(Path(folder, name)).st_size for folder, _, names in os.walk(image) for name in names)


def _summary(image: Path) -> dict[str, object]:
    return {"image": os.path.abspath(image), "format": "folder" if image.is_dir() else "sif", "size": _size(image)}


def _describe(image: Path, found: images.Description) -> str:
    sections = {
        "Labels": "\n".join(f"{name}: {value}" for name, value in found.labels.items()),
        "Environment": _without_comments("\n".join(found.environment.values())),
        "Entry point": _entry_point(found.runscript or ""),
        "Definition": found.definition,
        "Help": found.help,
    }
    shown = [f"{title}:\n{indent(text.strip(), '  ')}" for title, text in sections.items() if text]
    return "\n\n".join([f"{image}: {'folder' if image.is_dir() else 'SIF'}, {_size(image) / 2**20:.1f} MB", *shown])


def _entry_point(runscript: str) -> str:
    # One that was converted from Docker's is two lines of settings and sixty that every such image shares.
    return "\n".join(re.findall(r"(?m)^OCI_(?:ENTRYPOINT|CMD)=.*", runscript)) or _without_comments(runscript)


def _without_comments(script: str) -> str:
    return "\n".join(line for line in script.splitlines() if line.strip() and not line.lstrip().startswith("#"))
