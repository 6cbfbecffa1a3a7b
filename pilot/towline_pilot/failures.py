"""Put a failure around a task into words, and say whether the node is to blame."""

from __future__ import annotations

import errno

from towline_wire.sync import Result


def note_failure(result: Result, doing: str, error: Exception, folder: str) -> None:
    """`folder` is the pilot's own, on scratch."""
    cause, blames_node = str(error), bool(getattr(error, "blames_node", False))
    if isinstance(error, OSError) and error.strerror:
        is_on_scratch = str(error.filename or folder).startswith(folder)
        cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
        blames_node = is_on_scratch and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EROFS)
        if is_on_scratch and error.errno in (errno.ENOSPC, errno.EDQUOT):
            scratch = folder.rpartition("/")[0]
            cause = f"{scratch} is full; set `scratch` in the site file, or TMPDIR, to where the task's files fit"
    result["error"] = f"could not {doing}: {cause}"
    if blames_node:
        result["blames_node"] = True
