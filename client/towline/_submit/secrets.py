"""Read the values that a task is to get in secret. No error quotes one."""

import json
import os
from collections.abc import Mapping

from towline_core.errors import InputError
from towline_wire.sync import INLINE_BYTES
from towline_wire.units import format_size


def read_secrets(wanted: Mapping[str, Mapping[str, str]], folder: str, environ: Mapping[str, str]) -> bytes:
    """`wanted` is a description's `secrets`. Gives the blob that a pilot reads."""
    values = {name: _value(name, way, folder, environ) for name, way in wanted.items()}
    for name, value in values.items():
        if not value or "\0" in value:
            fault = "holds a NUL character, which no variable can" if value else "is empty"
            raise InputError(f"the secret {name} {fault}", fix="Check where it comes from.")
    content = json.dumps(values).encode()
    if len(content) > INLINE_BYTES:
        cause = f"the secrets come to more than {format_size(INLINE_BYTES)}"
        raise InputError(cause, fix="Send large files with transfer_input_files.")
    return content


def _value(name: str, way: Mapping[str, str], folder: str, environ: Mapping[str, str]) -> str:
    if "value" in way:
        return way["value"]
    if "file" not in way:
        if name not in environ:
            fix = f"Export it before submitting, or name the file that holds it: {name}=FILE."
            raise InputError(f"the secret {name} is not in your environment", fix=fix)
        return environ[name]
    try:
        with open(os.path.join(folder, os.path.expanduser(way["file"])), "rb") as file:
            content = file.read(INLINE_BYTES + 1)
    except OSError as error:
        fix = f"After {name}= comes the file that holds the secret, never the secret itself."
        raise InputError(f"cannot read the file of the secret {name}: {error.strerror}", fix=fix) from None
    encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    try:
        return content.decode(encoding).rstrip("\r\n")
    except UnicodeError:
        raise InputError(f"the file of the secret {name} is not text", fix="Encode it, as with base64.") from None
