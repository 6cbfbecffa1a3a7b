"""Which server, bucket and key an s3:// URL names."""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import urlsplit

from towline_pilot.transfers.retries import TransferError
from towline_wire.command import S3Access

_AMAZON = re.compile(r"(?:(?P<bucket>.+)\.)?s3(?:[.-](?:dualstack\.)?(?P<region>[a-z0-9-]+))?\.amazonaws\.com(?:\.cn)?")
_LOOPBACK = re.compile(r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?")


class Place(NamedTuple):
    bucket_url: str
    key: str
    region: str
    is_amazon: bool


def locate(url: str, access: S3Access, region: str | None = None) -> Place:
    """As under HTCondor, a first piece with a dot is a host. `region` is where the bucket has turned out to be."""
    host, _, path = url[len("s3://") :].partition("/")
    endpoint = access.get("endpoint", "").rstrip("/")
    amazon = _AMAZON.fullmatch(host)
    region = region or (amazon["region"] if amazon else None) or access.get("region") or "us-east-1"
    is_host = "." in host or ":" in host
    bucket, _, key = path.partition("/") if is_host else (host, "", path)
    if amazon and amazon["bucket"]:
        bucket, key = amazon["bucket"], path
    if not re.fullmatch(r"[\w.:-]+", bucket, re.ASCII):
        raise TransferError("it names no bucket; write s3://BUCKET/KEY or s3://HOST/BUCKET/KEY")
    if amazon or not (is_host or endpoint):
        server = f"s3.{region}.amazonaws.com" + (".cn" if region.startswith("cn-") else "")
        # Amazon's certificate covers no name with further dots.
        return Place(f"https://{server}/{bucket}" if "." in bucket else f"https://{bucket}.{server}", key, region, True)
    if is_host and urlsplit(endpoint).netloc != host:
        endpoint = f"{'http' if _LOOPBACK.fullmatch(host) else 'https'}://{host}"
    return Place(f"{endpoint}/{bucket}", key, region, False)
