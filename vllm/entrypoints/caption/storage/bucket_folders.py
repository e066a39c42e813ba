# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Tell an object from a folder, and list a folder's objects."""

from collections.abc import Iterator, Sequence
from typing import Any, cast

from ..job import CaptionError
from ..job.file_version import FileVersion
from ..job.paths import host_of
from .bucket_paths import escaped
from .buckets import Bucket, Denied, OddKey

_Object = tuple[str, int, str | None]
"""A key, a size and an ETag."""


def is_object(url: str) -> bool:
    """Whether it names an object, and not a folder."""
    bucket = Bucket(url)
    if not bucket.key or url.endswith("/"):
        return False
    try:
        return bucket.head() is not None
    except Denied:
        # A policy for one folder does not cover its name without the slash.
        if next(_objects(bucket), None) is None:
            raise
        return False


def objects_under(folder: str) -> Iterator[tuple[str, FileVersion]]:
    """A folder's objects at any depth, by their names as they stand in a URL."""
    bucket = Bucket(folder, "list")
    start = len(bucket.key) + 1 if bucket.key else 0
    for key, size, tag in _objects(bucket):
        # Consoles mark a folder with an empty object.
        if size:
            yield escaped(key[start:]), FileVersion.of_object(size, tag)


def _objects(bucket: Bucket) -> Iterator[_Object]:
    last, pages = "", None

    def next_page() -> Sequence[Any]:
        nonlocal pages
        # A listing that has failed is spent, so another goes on behind the last key.
        listing, pages = pages, None
        listing = listing or bucket.store.list(
            bucket.key or None, offset=last or None, chunk_size=1000
        )
        page = next(listing, ())
        pages = listing
        return page

    try:
        while page := bucket.ask(next_page):
            yield from ((item["path"], item["size"], item["e_tag"]) for item in page)
            last = page[-1]["path"]
    except OddKey:
        if not host_of(bucket.url).startswith("s3:"):
            raise
        yield from _with_odd_keys(bucket, last)


def _with_odd_keys(bucket: Bucket, after: str) -> Iterator[_Object]:
    """Go on with AWS's own client. obstore drops a whole page for one such key."""
    import botocore.config
    import botocore.exceptions
    import botocore.session

    options: dict[str, Any] = {"retries": {"mode": "standard", "max_attempts": 50}}
    found = cast(Any, bucket.store).config
    if found.get("skip_signature"):
        options["signature_version"] = botocore.UNSIGNED
    try:
        client = botocore.session.Session().create_client(
            "s3",
            region_name=found["region"],
            endpoint_url=found.get("endpoint"),
            config=botocore.config.Config(**options),
        )
        for page in client.get_paginator("list_objects_v2").paginate(
            Bucket=host_of(bucket.url).removeprefix("s3://"),
            Prefix=f"{bucket.key}/" if bucket.key else "",
            **({"StartAfter": after} if after else {}),
        ):
            for item in page.get("Contents", ()):
                yield item["Key"], item["Size"], item.get("ETag")
    except (
        botocore.exceptions.BotoCoreError,
        botocore.exceptions.ClientError,
    ) as error:
        raise CaptionError(f"Cannot list {bucket.url}: {error}") from None
