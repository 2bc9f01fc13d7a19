"""The S3 requests that an artefact store needs, retried while the service is unavailable."""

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

RETRY_TIMEOUT_SECONDS = 1800
RETRY_SECONDS = 2
MULTIPART_THRESHOLD_BYTES = 4 << 30
"""A larger object is uploaded in parts, since S3 takes at most 5 GB in one request."""
PART_BYTES = 64 << 20
MAX_PARTS = 10_000
MULTIPART_ATTEMPTS = 3
CONNECTION_ERRORS = (
    errors.ConnectionError,
    errors.HTTPClientError,
    errors.IncompleteReadError,
    urllib3.exceptions.HTTPError,
)
RETRYABLE_STATUSES = {408, 409, 429, 500, 502, 503, 504, "RequestTimeout"}
"""HTTP statuses and S3 error codes to retry. `RequestTimeout` comes with status 400."""
EXPECTED_ERROR_CODES = {"404", "NoSuchKey", "NoSuchUpload", "PreconditionFailed"}
"""Error codes that mean a missing object or upload, or a failed condition."""
CLIENT_CONFIG = Config(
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
class ObjectInfo:
    """An object or a folder in a listing, with its size in bytes."""

    name: str
    size: int = 0
    age_seconds: float = 0
    """The time since the last write, measured by the server's clock alone."""


@dataclass(frozen=True)
class S3Client:
    """A boto3 client for the objects under one prefix of a bucket. Every failure is an OSError."""

    client: Any
    bucket: str
    prefix: str
    retry_timeout_seconds: float = RETRY_TIMEOUT_SECONDS

    @classmethod
    def from_url(cls, address: str) -> Self:
        """Return a client for `s3://BUCKET/PREFIX`, with AWS's usual endpoint and credentials."""
        bucket, _, prefix = address.removeprefix("s3://").partition("/")
        try:
            client = boto3.Session().client("s3", config=CLIENT_CONFIG)
        except (errors.BotoCoreError, ValueError) as error:
            raise OSError(f"{address}: {error}") from None
        return cls(client, bucket, f"{prefix}/" if prefix else "")

    @property
    def without_retries(self) -> Self:
        return replace(self, retry_timeout_seconds=0)

    def etag(self, name: str) -> str | None:
        """Return the object's ETag, which changes with its content, or None if it is missing."""
        return self._send_with_retries(
            lambda: self.client.head_object(**self._object_args(name))["ETag"], None
        )

    def get(self, name: str, destination: IO[bytes]) -> bool:
        """Download the object into `destination`. Return False if it is missing."""

        def download() -> bool:
            destination.seek(0)
            destination.truncate()
            with closing(self.client.get_object(**self._object_args(name))["Body"]) as body:
                shutil.copyfileobj(body, destination)
            return True

        return self._send_with_retries(download, False)

    def put(self, name: str, content: IO[bytes], only_if_new: bool) -> bool:
        """Write the object whole or not at all. Return False if `only_if_new` and it exists."""
        condition = {"IfNoneMatch": "*"} if only_if_new else {}
        if content.seek(0, io.SEEK_END) > MULTIPART_THRESHOLD_BYTES:
            return self._put_multipart(name, content, condition)

        def upload() -> bool:
            content.seek(0)
            self.client.put_object(**self._object_args(name), Body=content, **condition)
            return True

        return self._send_with_retries(upload, False)

    def delete(self, name: str) -> None:
        self._send_with_retries(lambda: self.client.delete_object(**self._object_args(name)), None)

    def list(self, name_prefix: str, recursive: bool = False) -> list[ObjectInfo]:
        """List the objects whose names begin with `name_prefix`.

        Unless `recursive`, a folder is a single entry.
        """

        def list_pages() -> list[ObjectInfo]:
            entries = []
            prefix_length = len(self.prefix)
            for page in self.client.get_paginator("list_objects_v2").paginate(
                Bucket=self.bucket,
                Prefix=self.prefix + name_prefix,
                Delimiter="" if recursive else "/",
            ):
                now = parsedate_to_datetime(page["ResponseMetadata"]["HTTPHeaders"]["date"])
                entries += [
                    ObjectInfo(item["Prefix"][prefix_length:])
                    for item in page.get("CommonPrefixes", [])
                ]
                for item in page.get("Contents", []):
                    age_seconds = (now - item["LastModified"]).total_seconds()
                    entries.append(
                        ObjectInfo(item["Key"][prefix_length:], item["Size"], age_seconds)
                    )
            return entries

        return self._send_with_retries(list_pages, [])

    def _put_multipart(self, name: str, content: IO[bytes], condition: dict[str, str]) -> bool:
        """Upload in parts, and start again if the service drops the upload, as after a conflict."""
        for _ in range(MULTIPART_ATTEMPTS):
            if condition and self.etag(name) is not None:
                return False
            if self._try_multipart(name, content, condition):
                return True
        raise OSError(f"s3://{self.bucket}/{self.prefix}{name}: the service dropped each upload.")

    def _try_multipart(self, name: str, content: IO[bytes], condition: dict[str, str]) -> bool:
        """Return whether one multipart upload was completed. Each part is retried on its own."""
        created = self._send_with_retries(
            partial(self.client.create_multipart_upload, **self._object_args(name)), None
        )
        if created is None:
            return False
        upload = self._object_args(name) | {"UploadId": created["UploadId"]}
        part_bytes = max(PART_BYTES, math.ceil(content.seek(0, io.SEEK_END) / MAX_PARTS))
        content.seek(0)
        completed = None
        try:
            parts = []
            for number, body in enumerate(iter(partial(content.read, part_bytes), b""), 1):
                heartbeat.beat()
                request = partial(self.client.upload_part, **upload, PartNumber=number, Body=body)
                part = self._send_with_retries(request, None)
                if part is None:
                    return False
                parts.append({"PartNumber": number, "ETag": part["ETag"]})
            request = partial(
                self.client.complete_multipart_upload,
                **upload,
                **condition,
                MultipartUpload={"Parts": parts},
            )
            completed = self._send_with_retries(request, None)
        finally:
            if completed is None:  # the parts would stay, unlisted, and be charged for
                with suppress(errors.BotoCoreError, errors.ClientError, *CONNECTION_ERRORS):
                    self.client.abort_multipart_upload(**upload)
        return completed is not None

    def _object_args(self, name: str) -> dict[str, str]:
        return {"Bucket": self.bucket, "Key": self.prefix + name}

    def _send_with_retries(self, request: Callable[[], T], default: T) -> T:
        """Return the result of `request`, retrying transient failures until the timeout.

        Return `default` if the object or upload is missing, or if a condition fails.
        """
        address = f"s3://{self.bucket}/{self.prefix}".rstrip("/")
        deadline = None
        while True:
            try:
                return request()
            except errors.ClientError as error:
                code = error.response["Error"].get("Code")
                if code in EXPECTED_ERROR_CODES:
                    return default
                status = error.response["ResponseMetadata"]["HTTPStatusCode"]
                is_transient = code in RETRYABLE_STATUSES or status in RETRYABLE_STATUSES
                problem = str(error)
            except (errors.BotoCoreError, *CONNECTION_ERRORS) as error:
                is_transient = isinstance(error, CONNECTION_ERRORS)
                problem = str(error)
            if is_transient and self.retry_timeout_seconds and deadline is None:
                deadline = time.monotonic() + self.retry_timeout_seconds
                log.warning("The store at %s is not answering. Waiting for it.", address)
            if not is_transient or deadline is None or time.monotonic() > deadline:
                raise OSError(f"{address}: {problem.rstrip('.')}.")
            heartbeat.beat()
            time.sleep(RETRY_SECONDS)
