"""Brokers on one store share the certificate of their own making, so that one pin fits them all."""

import socket
from pathlib import Path

import sqlalchemy as sa

from towline_broker.certificate import OWN_CERTIFICATE, own_certificate, save_certificate
from towline_broker.store.tables import settings
from towline_broker.store.writer import Store, Tx

_STORED = sa.select(settings.c.value).where(settings.c.name == "certificate")


def shared_certificate(store: Store, folder: Path) -> Path:
    """The first broker gives its own, so a store that was moved here keeps its pin."""
    pem: str | None = store.submit(lambda tx: tx.db.scalar(_STORED)).result()
    if pem is None:
        own = own_certificate(folder / OWN_CERTIFICATE, socket.gethostname())
        pem = store.submit(_offer, own.path.read_text()).result()
    path = folder / f"shared-{OWN_CERTIFICATE}"
    save_certificate(path, pem.encode())
    return path


def _offer(tx: Tx, pem: str) -> str:
    if tx.db.scalar(_STORED) is None:
        tx.db.execute(settings.insert().values(name="certificate", value=pem))
    return str(tx.db.scalar(_STORED))
