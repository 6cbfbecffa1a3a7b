#!/usr/bin/env python3
"""Write grid.csv: dirty power now, and clean power after so many seconds (default: 60)."""

import sys
from datetime import datetime, timedelta
from pathlib import Path

now = datetime.now().astimezone()
clean = now + timedelta(seconds=float(sys.argv[1]) if sys.argv[1:] else 60)
rows = (f"{time.isoformat(timespec='seconds')},{carbon}\n" for time, carbon in ((now, 480), (clean, 60)))
Path("grid.csv").write_text("time,carbon\n" + "".join(rows))
