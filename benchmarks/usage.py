"""Time `usage --since` over a year of ten million attempts, which go straight into the broker's meter."""

import asyncio
import tempfile
import time
from pathlib import Path

from towline_broker import accounts
from towline_broker.broker import Broker
from towline_broker.store.blobs import BlobStore
from towline_broker.store.sqlite import open_database
from towline_broker.store.usage_tables import DAY, holdings, presences
from towline_broker.store.writer import Store, Tx
from towline_broker.tasks.catalog import Group
from towline_broker.tasks.needs import Needs
from towline_broker.usage.meter import Meter
from towline_broker.usage.report import By, report

USERS, BUNDLES, PILOTS_EACH, ATTEMPTS_EACH = 100, 10_000, 10, 100
YEAR, RUNTIME = 365 * DAY, 60.0
RESULT = {"outcome": "exited", "cpu_time": RUNTIME}
REPORTS: tuple[tuple[By, int], ...] = (("user", 1), ("user", 30), ("user", 365), ("bundle", 365))


def run_bundle(tx: Tx, broker: Broker, bundle: int) -> None:
    start, owner = tx.now - YEAR * bundle / BUNDLES - DAY / 10, bundle % USERS + 1
    group, meter = Group(bundle, bundle, owner, "", Needs()), Meter(tx, broker.catalog, broker.tariffs(tx))
    for number in range(PILOTS_EACH):
        held = {"holder_id": 1, "site": f"site{number % 3}", "cpus": 2, "gpus": 0, "since": start, "listed": start}
        pilot = tx.insert(holdings, **held)
        tx.insert(presences, pilot_id=pilot, holding_id=pilot, heard=start + ATTEMPTS_EACH * RUNTIME)
        for attempt in range(1, ATTEMPTS_EACH + 1):
            meter.count(group, pilot, start + attempt * RUNTIME, RUNTIME, RESULT, {})
    meter.flush()


def main(folder: Path) -> None:
    store = Store(open_database(folder / "towline.db", exclusive=False))
    broker = Broker(store, BlobStore(folder / "blobs"), 60, lambda call: call())
    tokens = [store.submit(accounts.add_user, f"user{number}", admin=True).result() for number in range(USERS)]
    admin = store.submit(accounts.authenticate, tokens[0]).result()
    for job in [store.submit(run_bundle, broker, bundle) for bundle in range(1, BUNDLES + 1)]:
        job.result()
    for by, days in REPORTS:
        began = time.process_time()
        rows = asyncio.run(report(broker, admin, by, since=-(days + 0.2) * DAY))
        attempts = sum(row["attempts"] for row in rows)
        print(f"{days} days by {by}: {attempts:,} attempts in {time.process_time() - began:.2f} s of CPU time")
    store.close()
    print(f"The store takes {(folder / 'towline.db').stat().st_size / 2**20:.0f} MB.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
