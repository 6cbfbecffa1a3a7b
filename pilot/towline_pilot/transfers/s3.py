"""Objects and prefixes in S3. Each request is signed when it is made, so no wait in a queue outlives a signature."""

from __future__ import annotations

import contextlib
import hashlib
import os
import time
from collections.abc import Iterator
from functools import partial
from urllib.parse import quote, unquote_plus, urlencode
from xml.etree import ElementTree

from towline_pilot.transfers import web
from towline_pilot.transfers.buckets import locate
from towline_pilot.transfers.download import download
from towline_pilot.transfers.retries import IsWanted, TransferError, persist
from towline_pilot.transfers.signing import signed
from towline_pilot.transfers.web import Body, Headers
from towline_wire.archive import is_safe_name
from towline_wire.command import S3Access

# One request may carry 5 GB, but a failure costs a whole part.
PART_BYTES = 64 << 20
_MOST_PARTS = 10_000
_LONGEST_ANSWER = 8 << 20
_NO_KEY = "; no key was found at submission: set aws_access_key_id_file and aws_secret_access_key_file"


class S3Object:
    def __init__(self, url: str, access: S3Access, is_wanted: IsWanted) -> None:
        self._url = url
        self._access = access
        self._is_wanted = is_wanted
        self._place = locate(url, access)

    def fetch(self, path: str, unless: Headers | None) -> Headers | None:
        """A URL that ends in a slash gives a folder of all that lies below it."""
        prefix = self._place.key
        if prefix and not prefix.endswith("/"):
            return self._download(prefix, path, unless)
        keys = [key for key in self._keys_below(prefix) if not key.endswith("/")]
        if not keys:
            raise TransferError("no object lies below it")
        for key in keys:
            if not is_safe_name(key[len(prefix) :]):
                raise TransferError(f"the key {key!r} cannot name a file")
            inside = os.path.join(path, key[len(prefix) :])
            os.makedirs(os.path.dirname(inside), exist_ok=True)
            self._download(key, inside, None)
        return {}

    def send(self, path: str) -> None:
        size = os.path.getsize(path)
        if size <= PART_BYTES:
            self._call("PUT", {}, web.file_body(path, 0, size, self._is_wanted))
            return
        upload = {"uploadId": _xml(self._call("POST", {"uploads": ""}, _text_body(""))[0]).findtext("{*}UploadId", "")}
        try:
            self._send_parts(path, size, upload)
        except BaseException:
            # The parts would be billed for ever.
            with contextlib.suppress(TransferError), self._ask("DELETE", self._place.key, upload, {}):
                pass
            raise

    def _send_parts(self, path: str, size: int, upload: dict[str, str]) -> None:
        step = max(PART_BYTES, -(-size // _MOST_PARTS))
        parts = ""
        for number, start in enumerate(range(0, size, step), 1):
            body = web.file_body(path, start, min(step, size - start), self._is_wanted)
            _, tag = self._call("PUT", {**upload, "partNumber": str(number)}, body)
            parts += f"<Part><PartNumber>{number}</PartNumber><ETag>{tag}</ETag></Part>"
        self._call("POST", upload, _text_body(f"<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>"))

    def _download(self, key: str, path: str, unless: Headers | None) -> Headers | None:
        get = partial(self._get, key)
        return download(get, path, self._is_wanted, unless=unless, is_amazon=self._place.is_amazon)

    def _get(self, key: str, headers: Headers) -> contextlib.AbstractContextManager[web.Response]:
        return self._ask("GET", key, {}, {**headers, "x-amz-checksum-mode": "ENABLED"})

    def _keys_below(self, prefix: str) -> Iterator[str]:
        query = {"list-type": "2", "prefix": prefix, "encoding-type": "url"}
        while True:
            page = _xml(self._call("GET", query, None, key="")[0])
            decode = unquote_plus if page.findtext("{*}EncodingType") else str
            yield from (decode(key.text or "") for key in page.iterfind("{*}Contents/{*}Key"))
            query["continuation-token"] = page.findtext("{*}NextContinuationToken", "")
            if not query["continuation-token"]:
                return

    def _call(self, method: str, query: dict[str, str], body: Body | None, key: str | None = None) -> tuple[bytes, str]:
        """Gives the answer and its ETag."""

        def attempt() -> tuple[bytes, str]:
            with self._ask(method, self._place.key if key is None else key, query, {}, body) as response:
                answer = web.read(response, _LONGEST_ANSWER)
                # Joining the parts takes so long that a failure comes after the status.
                if method == "POST" and _xml(answer).tag == "Error":
                    raise TransferError(f"the server answered {_xml(answer).findtext('Code')}", passing=True)
                return answer, response.getheader("ETag", "")

        return persist(attempt, self._is_wanted)

    @contextlib.contextmanager
    def _ask(
        self, method: str, key: str, query: dict[str, str], headers: Headers, body: Body | None = None
    ) -> Iterator[web.Response]:
        place = self._place
        url = f"{place.bucket_url}/{quote(os.fsencode(key))}" + (
            f"?{urlencode(query, quote_via=quote)}" if query else ""
        )
        if self._access.get("key_id"):
            # The server checks the content against this, so a damaged upload is refused.
            hasher = hashlib.sha256()
            for block in body.blocks() if body else ():
                hasher.update(block)
            headers = signed(method, url, headers, hasher.hexdigest(), self._access, place.region, time.time())
        try:
            with web.ask(method, url, headers, body, follow=False) as response:
                yield response
        except web.StatusError as error:
            region = error.headers.get("x-amz-bucket-region", place.region)
            if region != place.region and region.replace("-", "").isalnum():
                self._place = locate(self._url, self._access, region)
                raise TransferError(f"the bucket lies in {region}; set aws_region", passing=True) from None
            if error.status == 403 and not self._access.get("key_id"):
                raise TransferError(f"{error}{_NO_KEY}") from None
            raise


def _text_body(text: str) -> Body:
    return Body(len(text.encode()), lambda: iter([text.encode()]))


def _xml(answer: bytes) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(answer.strip())
    except ElementTree.ParseError:
        raise TransferError("the server did not answer as S3 does") from None
