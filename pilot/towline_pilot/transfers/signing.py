"""AWS Signature Version 4, for S3."""

from __future__ import annotations

import hashlib
import hmac
import time
from urllib.parse import urlsplit

from towline_wire.command import S3Access


def signed(
    method: str, url: str, headers: dict[str, str], body_sha256: str, access: S3Access, region: str, now: float
) -> dict[str, str]:
    """The headers with a signature. The URL's path and query are escaped already."""
    parts = urlsplit(url)
    stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(now))
    headers = {**headers, "Host": parts.netloc, "x-amz-date": stamp, "x-amz-content-sha256": body_sha256}
    if access.get("token"):
        headers["x-amz-security-token"] = access["token"]
    # A proxy may rewrite the others, such as Range.
    covered = sorted((name.lower(), text) for name, text in headers.items() if name.startswith(("Host", "x-amz-")))
    names = ";".join(name for name, _ in covered)
    pairs = sorted(pair.partition("=")[::2] for pair in parts.query.split("&") if pair)
    query = "&".join(f"{name}={value}" for name, value in pairs)
    lines = [method, parts.path or "/", query, *(f"{name}:{text}" for name, text in covered), "", names, body_sha256]
    scope = [stamp[:8], region, "s3", "aws4_request"]
    claim = ["AWS4-HMAC-SHA256", stamp, "/".join(scope), hashlib.sha256("\n".join(lines).encode()).hexdigest()]
    key = f"AWS4{access['secret']}".encode()
    for step in (*scope, "\n".join(claim)):
        key = hmac.digest(key, step.encode(), "sha256")
    credential = "/".join([access["key_id"], *scope])
    headers["Authorization"] = f"AWS4-HMAC-SHA256 Credential={credential}, SignedHeaders={names}, Signature={key.hex()}"
    return headers
