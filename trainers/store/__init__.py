"""The artefact store: write-once folders, each named by a hash of the inputs that produced it."""

import re
from pathlib import Path

from trainers.errors import InputError
from trainers.store.base import Lease as Lease
from trainers.store.base import Store as Store
from trainers.store.base import Writer as Writer
from trainers.store.folder import FolderStore


def is_bucket(address: str | Path) -> bool:
    """Return whether a store's address is an S3 URL. Raise InputError for any other URL."""
    if re.match(r"(?!s3://[^/])\w{2,}:/", str(address)):
        raise InputError(f"{address} is no store. Give a folder, or s3://BUCKET/PREFIX.")
    return str(address).startswith("s3://")


def open_store(address: str | Path, check: bool = True) -> Store:
    """Return the store in a folder or an S3 bucket.

    With `check`, raise InputError at once if the location is unreachable or holds something else.
    """
    store: Store
    if is_bucket(address):
        from trainers.store.bucket import BucketStore  # boto3 is slow to import

        store = BucketStore(str(address))
    else:
        store = FolderStore(Path(address))
    if check:
        store.check()
    return store
