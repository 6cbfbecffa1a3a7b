"""`queue from csv`: a table as spreadsheets save it, whose header names the variables."""

import csv
from collections.abc import Sequence

from towline_core.submit.queue import Queue
from towline_core.submit.rows import Listing
from towline_core.submit.state import State


def read_table(listing: Listing, queue: Queue, state: State) -> tuple[list[str], list[Sequence[str]]]:
    header, *rows = filter(None, csv.reader(listing.texts))
    return header, list(zip(*rows, strict=True))
