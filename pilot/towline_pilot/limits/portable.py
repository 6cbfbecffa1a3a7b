"""Memory on systems without /proc, such as macOS."""

from __future__ import annotations

import subprocess


def largest_in_group(leader: int) -> dict[int, int]:
    """The largest process and its resident size. `ps` cannot tell which pages are shared, so no sum would be safe."""
    try:
        argv = ["/bin/ps", "-A", "-o", "pgid=", "-o", "rss=", "-o", "pid="]
        listing = subprocess.run(argv, capture_output=True, text=True, timeout=10, check=True).stdout
        rows = [tuple(map(int, line.split())) for line in listing.splitlines()]
        _, kilobytes, pid = max(row for row in rows if row[0] == leader)
    except (OSError, ValueError, subprocess.SubprocessError):
        return {}
    return {pid: kilobytes << 10}
