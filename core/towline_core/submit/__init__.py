"""HTCondor's submit language: a file in, a `BundleDescription` out.

`reader` runs a file's statements. At each `queue`, `fields` turns the macros of that moment into one template, which
`columns` keeps small however many tasks share it.
"""

from towline_core.submit.dry_run import preview
from towline_core.submit.reader import read_node, read_submit_file

__all__ = ["preview", "read_node", "read_submit_file"]
