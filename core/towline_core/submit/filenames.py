"""The pieces of a file name that `$F...()` and `$BASENAME()` pick."""

import posixpath

from towline_core.submit.words import unquote


def file_parts(text: str, options: str, folder: str) -> str:
    """`$F<options>(text)`. The letters are listed in docs/submit-files.md."""
    path = unquote(text, "\"'")
    if "f" in options:
        path = posixpath.join(folder, path.removeprefix("./"))
    if "u" in options:
        path = path.replace("\\", "/")
    picked = _pick(path, options)
    if "w" in options:
        picked = picked.replace("/", "\\")
    quote = ("'" if "a" in options else '"') if "q" in options else ""
    return f"{quote}{picked}{quote}"


def _pick(path: str, options: str) -> str:
    if set(options).isdisjoint("pdnx"):
        return path
    name = posixpath.basename(path)
    folders = path.removesuffix(name)
    dot = name.rfind(".") if name.rfind(".") > 0 else len(name)
    stem = name[:dot] if "n" in options else ""
    extension = name[dot:] if "x" in options else ""
    if "d" in options:
        folders = "/".join(folders.split("/")[-1 - options.count("d") :])
    elif "p" not in options:
        folders = ""
    if "n" not in options and "x" not in options:
        return folders.removesuffix("/") if "b" in options else folders
    if "n" not in options:
        # HTCondor cannot leave out the middle of a path.
        return folders + name if folders else extension[1:] if "b" in options else extension
    return folders + stem + extension


def base_name(text: str, suffix: str) -> str:
    name = posixpath.basename(unquote(text, "\"'"))
    return name[: -len(suffix)] if suffix and name.lower().endswith(suffix.lower()) else name
