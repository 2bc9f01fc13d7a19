"""The few S3 requests that a store needs, made patient with a service that is away."""

import io
import logging
import math
import shutil
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from email.utils import parsedate_to_datetime
from functools import partial
from typing import IO, Any, Self, TypeVar

import boto3
import botocore.exceptions as errors
import urllib3
from botocore.config import Config

from trainers.progress import heartbeat

PATIENCE_SECONDS = 1800
RETRY_SECONDS = 2
MULTIPART_THRESHOLD = 4 << 30
"""A larger object is uploaded in parts, since S3 takes at most 5 GB in one request."""
PART_BYTES = 64 << 20
MAX_PARTS = 10_000
MULTIPART_ATTEMPTS = 3
UNREACHABLE = (
    errors.ConnectionError,
    errors.HTTPClientError,
    errors.IncompleteReadError,
    urllib3.exceptions.HTTPError,
)
BUSY = {408, 409, 429, 500, 502, 503, 504, "RequestTimeout"}
"""The statuses and codes that are worth another try. That code's status is 400."""
ANSWERS = {"404", "NoSuchKey", "NoSuchUpload", "PreconditionFailed"}
CONFIG = Config(
    connect_timeout=5,
    read_timeout=20,
    retries={"total_max_attempts": 1},
    # Not every S3-compatible service takes the newer checksums, and zip files have their own.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)
T = TypeVar("T")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entry:
    name: str
    size: int = 0
    age: float = 0
    """The seconds since it was written, by the server's clock alone."""


@dataclass(frozen=True)
class S3Client:
    """The objects under one prefix of a bucket. Every failure is an OSError."""

    client: Any
    bucket: str
    prefix: str
    timeout: float = PATIENCE_SECONDS

    @classmethod
    def at(cls, address: str) -> Self:
        """The endpoint and the credentials come from AWS's usual files and variables."""
        bucket, _, prefix = address.removeprefix("s3://").partition("/")
        try:
            client = boto3.Session().client("s3", config=CONFIG)
        except (errors.BotoCoreError, ValueError) as error:
            raise OSError(f"{address}: {error}") from None
        return cls(client, bucket, f"{prefix}/" if prefix else "")

    @property
    def without_retries(self) -> Self:
        return replace(self, timeout=0)

    def tag(self, name: str) -> str | None:
        """What tells one content of the object from another. None if there is no such object."""
        return self._ask(lambda: self.client.head_object(**self._at(name))["ETag"], None)

    def get(self, name: str, into: IO[bytes]) -> bool:
        def download() -> bool:
            into.seek(0)
            into.truncate()
            with closing(self.client.get_object(**self._at(name))["Body"]) as body:
                shutil.copyfileobj(body, into)
            return True

        return self._ask(download, False)

    def put(self, name: str, content: IO[bytes], only_if_new: bool) -> bool:
        """Write the object whole or not at all. Return False if `only_if_new` and it exists."""
        condition = {"IfNoneMatch": "*"} if only_if_new else {}
        if content.seek(0, io.SEEK_END) > MULTIPART_THRESHOLD:
            return self._put_multipart(name, content, condition)

        def upload() -> bool:
            content.seek(0)
            self.client.put_object(**self._at(name), Body=content, **condition)
            return True

        return self._ask(upload, False)

    def delete(self, name: str) -> None:
        self._ask(lambda: self.client.delete_object(**self._at(name)), None)

    def list(self, start: str, deep: bool = False) -> list[Entry]:
        """The objects whose names begin with `start`. Unless `deep`, a folder is one entry."""

        def entries() -> list[Entry]:
            found, skip = [], len(self.prefix)
            for page in self.client.get_paginator("list_objects_v2").paginate(
                Bucket=self.bucket, Prefix=self.prefix + start, Delimiter="" if deep else "/"
            ):
                now = parsedate_to_datetime(page["ResponseMetadata"]["HTTPHeaders"]["date"])
                found += [Entry(item["Prefix"][skip:]) for item in page.get("CommonPrefixes", [])]
                for item in page.get("Contents", []):
                    age = (now - item["LastModified"]).total_seconds()
                    found.append(Entry(item["Key"][skip:], item["Size"], age))
            return found

        return self._ask(entries, [])

    def _put_multipart(self, name: str, content: IO[bytes], condition: dict[str, str]) -> bool:
        """Upload in parts, and start again if the service drops the upload, as after a conflict."""
        for _ in range(MULTIPART_ATTEMPTS):
            if condition and self.tag(name) is not None:
                return False
            if self._try_multipart(name, content, condition):
                return True
        raise OSError(f"s3://{self.bucket}/{self.prefix}{name}: the service dropped each upload.")

    def _try_multipart(self, name: str, content: IO[bytes], condition: dict[str, str]) -> bool:
        """Return whether one multipart upload was completed. Each part is retried on its own."""
        created = self._ask(partial(self.client.create_multipart_upload, **self._at(name)), None)
        if created is None:
            return False
        upload = self._at(name) | {"UploadId": created["UploadId"]}
        part_bytes = max(PART_BYTES, math.ceil(content.seek(0, io.SEEK_END) / MAX_PARTS))
        content.seek(0)
        completed = None
        try:
            parts = []
            for number, body in enumerate(iter(partial(content.read, part_bytes), b""), 1):
                heartbeat.beat()
                request = partial(self.client.upload_part, **upload, PartNumber=number, Body=body)
                part = self._ask(request, None)
                if part is None:
                    return False
                parts.append({"PartNumber": number, "ETag": part["ETag"]})
            request = partial(
                self.client.complete_multipart_upload,
                **upload,
                **condition,
                MultipartUpload={"Parts": parts},
            )
            completed = self._ask(request, None)
        finally:
            if completed is None:  # the parts would stay, unlisted, and be charged for
                with suppress(errors.BotoCoreError, errors.ClientError, *UNREACHABLE):
                    self.client.abort_multipart_upload(**upload)
        return completed is not None

    def _at(self, name: str) -> dict[str, str]:
        return {"Bucket": self.bucket, "Key": self.prefix + name}

    def _ask(self, request: Callable[[], T], otherwise: T) -> T:
        """`otherwise` is the answer when the object or upload is missing, or a condition fails."""
        address, deadline = f"s3://{self.bucket}/{self.prefix}".rstrip("/"), None
        while True:
            try:
                return request()
            except errors.ClientError as error:
                if (code := error.response["Error"].get("Code")) in ANSWERS:
                    return otherwise
                away = bool(BUSY & {code, error.response["ResponseMetadata"]["HTTPStatusCode"]})
                problem = str(error)
            except (errors.BotoCoreError, *UNREACHABLE) as error:
                away, problem = isinstance(error, UNREACHABLE), str(error)
            if away and self.timeout and deadline is None:
                deadline = time.monotonic() + self.timeout
                log.warning("The store at %s is not answering. Waiting for it.", address)
            if not away or deadline is None or time.monotonic() > deadline:
                raise OSError(f"{address}: {problem.rstrip('.')}.")
            heartbeat.beat()
            time.sleep(RETRY_SECONDS)
