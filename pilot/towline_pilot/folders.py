"""Clear away what tasks leave, whatever they did to its permissions."""

import contextlib
import os
import shutil


def remove_tree(path: str) -> None:
    if os.path.islink(path) or not os.path.isdir(path):
        with contextlib.suppress(OSError):
            os.unlink(path)
        return
    shutil.rmtree(path, ignore_errors=True)
    if os.path.exists(path):
        _open_up(path)
        shutil.rmtree(path, ignore_errors=True)


def make_empty(path: str, *, was_empty: bool = False) -> None:
    """Have an empty folder at the path. An untouched one is kept: making one per task costs a quarter of the rate."""
    try:
        if os.lstat(path).st_mode == 0o40700 and (was_empty or not os.listdir(path)):
            return
    except OSError:
        pass
    remove_tree(path)
    os.mkdir(path, 0o700)


def _open_up(folder: str) -> None:
    with contextlib.suppress(OSError):
        os.chmod(folder, 0o700)
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    _open_up(entry.path)
