"""Blobs in S3, or in a server that speaks its protocol. This module imports no server library."""

import base64
import contextlib
import errno
import hashlib
import io
import logging
import re
from collections.abc import Iterator
from typing import IO, Any, BinaryIO, NamedTuple, cast

import boto3
import urllib3
from botocore import exceptions
from botocore.config import Config

from towline_broker.store.shelf import Entry, Shelf, ShelfError

CONNECTIONS = 32
PART_BYTES = 16 << 20

_BLOCK_BYTES = 1 << 20
_PARTS_OF_ONE_SIZE = 1000
_TRY_AGAIN = "Nothing is lost. Check the S3 server, and AWS_ENDPOINT_URL in the broker's environment."
_CREDENTIALS = "Give the broker AWS credentials that may list, read, write and delete there."
_CONFIG = Config(
    connect_timeout=5,
    read_timeout=60,
    retries={"mode": "standard", "total_max_attempts": 2},  # pilots and clients try again by themselves
    max_pool_connections=CONNECTIONS,
    # Many servers lack the newer checksums, and all know Content-MD5.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)


class Part(NamedTuple):
    tag: str
    size: int


def part_bytes(parts_before: int) -> int:
    """An object has at most 10,000 parts, and an upload does not say how long it will be."""
    return min(PART_BYTES << (parts_before // _PARTS_OF_ONE_SIZE), 4 << 30)


class BucketShelf(Shelf):
    def __init__(self, location: str) -> None:
        self.location = location
        self._bucket, _, prefix = location.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix}/" if prefix else ""
        logging.getLogger("botocore").setLevel(logging.WARNING)
        try:
            self._client = boto3.Session().client("s3", config=_CONFIG)
        except (exceptions.BotoCoreError, ValueError) as error:
            raise ShelfError(f"cannot use {location}: {error}", fix="Check the AWS settings.") from None

    def open(self, name: str, start: int = 0) -> BinaryIO:
        body = self._call("get_object", name, **({"Range": f"bytes={start}-"} if start else {}))["Body"]
        return cast(BinaryIO, _Download(self, body, start))

    def size(self, name: str) -> int | None:
        # The answer to HEAD cannot tell a missing file from a missing bucket.
        return next((entry.size for entry in self.entries(name) if entry.name == name), None)

    def put(self, name: str, file: IO[bytes]) -> None:
        parts: list[Part] = []
        block = file.read(PART_BYTES)
        if len(block) < PART_BYTES:
            return self.put_small(name, io.BytesIO(block))
        upload = self.begin_upload(name)
        try:
            while block:
                parts.append(self.put_part(name, upload, len(parts) + 1, io.BytesIO(block)))
                block = file.read(part_bytes(len(parts)))
            return self.complete_upload(name, upload, parts)
        except BaseException:
            with contextlib.suppress(ShelfError):
                self.abort_uploads(name)
            raise

    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._call("delete_object", name)

    def entries(self, folder: str = "") -> Iterator[Entry]:
        for each in self._listed("list_objects_v2", "Contents", Prefix=self._prefix + folder):
            yield Entry(each["Key"].removeprefix(self._prefix), each["Size"], each["LastModified"].timestamp())

    def put_small(self, name: str, file: IO[bytes]) -> None:
        self._call("put_object", name, Body=file, ContentMD5=_md5_of(file))

    def begin_upload(self, name: str) -> str:
        return str(self._call("create_multipart_upload", name)["UploadId"])

    def uploads(self, name: str) -> list[str]:
        key = self._prefix + name
        begun = self._listed("list_multipart_uploads", "Uploads", Prefix=key)
        return [each["UploadId"] for each in begun if each["Key"] == key]

    def put_part(self, name: str, upload: str, number: int, file: IO[bytes]) -> Part:
        size = file.seek(0, io.SEEK_END)
        reply = self._call("upload_part", name, UploadId=upload, PartNumber=number, Body=file, ContentMD5=_md5_of(file))
        return Part(reply["ETag"], size)

    def parts(self, name: str, upload: str) -> list[Part]:
        """Those that can be built on: whole, and with no gap before them."""
        found: list[Part] = []
        for each in self._listed("list_parts", "Parts", Key=self._prefix + name, UploadId=upload):
            if (each["PartNumber"], each["Size"]) != (len(found) + 1, part_bytes(len(found))):
                break
            found.append(Part(each["ETag"], each["Size"]))
        return found

    def complete_upload(self, name: str, upload: str, parts: list[Part]) -> None:
        listed = [{"PartNumber": number, "ETag": part.tag} for number, part in enumerate(parts, 1)]
        self._call("complete_multipart_upload", name, UploadId=upload, MultipartUpload={"Parts": listed})

    def abort_uploads(self, name: str) -> None:
        for upload in self.uploads(name):
            self._call("abort_multipart_upload", name, UploadId=upload)

    @contextlib.contextmanager
    def reaching(self) -> Iterator[None]:
        try:
            yield
        except exceptions.ClientError as error:
            code, status = error.response["Error"].get("Code"), error.response["ResponseMetadata"]["HTTPStatusCode"]
            if code == "NoSuchKey":
                raise FileNotFoundError(errno.ENOENT, "No such object", self.location) from None
            fix = "Create that bucket." if code == "NoSuchBucket" else _CREDENTIALS if status == 403 else _TRY_AGAIN
            said = f"{code}: {error.response['Error'].get('Message')}"
            raise ShelfError(f"cannot use {self.location}: {said}", fix=fix) from None
        except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError) as error:
            raise ShelfError(f"cannot use {self.location}: {error}", fix=_CREDENTIALS) from None
        except (exceptions.BotoCoreError, urllib3.exceptions.HTTPError, OSError) as error:
            # Every user may come to read this, and a request's path names one user's file.
            said = re.sub(r'(https?://[^/"]+)/[^"]*', r"\1", str(error))
            raise ShelfError(f"cannot reach {self.location}: {said}", fix=_TRY_AGAIN) from None

    def _call(self, operation: str, name: str, **arguments: Any) -> Any:
        with self.reaching():
            return getattr(self._client, operation)(Bucket=self._bucket, Key=self._prefix + name, **arguments)

    def _listed(self, operation: str, field: str, **arguments: Any) -> Iterator[Any]:
        with self.reaching():
            for page in self._client.get_paginator(operation).paginate(Bucket=self._bucket, **arguments):
                yield from page.get(field, ())


class _Download(io.RawIOBase):
    def __init__(self, shelf: BucketShelf, body: Any, position: int) -> None:
        self._shelf, self._body, self._position = shelf, body, position

    def read(self, size: int = -1) -> bytes:
        with self._shelf.reaching():
            block: bytes = self._body.read(size if size >= 0 else None)
        self._position += len(block)
        return block

    def tell(self) -> int:
        return self._position

    def close(self) -> None:
        self._body.close()
        super().close()


def _md5_of(file: IO[bytes]) -> str:
    hasher = hashlib.md5(usedforsecurity=False)
    file.seek(0)
    while block := file.read(_BLOCK_BYTES):
        hasher.update(block)
    file.seek(0)
    return base64.b64encode(hasher.digest()).decode()
