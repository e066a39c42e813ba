# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""An S3 on 127.0.0.1 that takes any key, and fails when it is told to."""

import hashlib
import html
from functools import partial
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
import regex as re

from tests.multimodal.sources.s3_server import storage_at
from vllm.entrypoints.caption.storage import buckets

from .web import Replying, Site


def _tag(data):
    return f'"{hashlib.sha256(data).hexdigest()[:32]}"'


class _Handler(Replying):
    def serve(self):
        url, objects = urlsplit(self.path), self.server.objects
        key = unquote(url.path).removeprefix("/b").removeprefix("/")
        query = {name: v[0] for name, v in parse_qs(url.query, True).items()}
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        # A status, "drop" for none, or "lose" to do the request but not to reply.
        fault = self.server.fault(self.command, key)
        if fault == "lose":
            self.reply = lambda *_: None
        elif fault:
            return None if fault == "drop" else self.reply(fault)
        if "list-type" in query:
            return self.reply(200, self.listing(query))
        if "delete" in query:
            keys = re.findall("<Key>.*?</Key>", body.decode())
            for each in keys:
                objects.pop(each[5:-6], None)
            done = "".join(f"<Deleted>{each}</Deleted>" for each in keys)
            return self.reply(200, f"<DeleteResult>{done}</DeleteResult>".encode())
        tag = _tag(objects[key]) if key in objects else None
        if self.headers["If-Match"] not in (None, tag) or (
            tag and self.headers["If-None-Match"]
        ):
            return self.reply(412)
        if self.command == "PUT":
            objects[key] = body
            return self.reply(200, b"", {"ETag": _tag(body)})
        return self.reply_with_file(objects[key], tag) if tag else self.reply(404)

    do_GET = do_HEAD = do_PUT = do_POST = serve

    def listing(self, query):
        after = query.get("continuation-token") or query.get("start-after", "")
        objects, prefix = self.server.objects, query.get("prefix", "")
        keys = sorted(key for key in objects if key.startswith(prefix) and key > after)
        text = "".join(
            f"<Contents><Key>{html.escape(key)}</Key><Size>{len(objects[key])}</Size>"
            f"<ETag>{_tag(objects[key])}</ETag>"
            "<LastModified>2026-02-03T00:00:00Z</LastModified></Contents>"
            for key in keys[:1000]
        )
        if keys[1000:]:
            text += "<IsTruncated>true</IsTruncated>"
            text += f"<NextContinuationToken>{keys[999]}</NextContinuationToken>"
        return f"<ListBucketResult>{text}</ListBucketResult>".encode()


@pytest.fixture
def s3(monkeypatch, tmp_path):
    """It has the bucket `b`. obstore retries nothing, so each fault reaches us."""
    from obstore import store

    once = partial(store.from_url, retry_config={"max_retries": 0})
    monkeypatch.setattr(store, "from_url", once)
    monkeypatch.setattr(buckets, "_PAUSE_SECONDS", 0.01)
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path / "cache"))
    with Site(_Handler) as server, storage_at(server.url):
        server.objects, server.fault = {}, lambda method, key: None
        yield server


def in_turn(*faults, method=None, key=""):
    """A `fault` for the first requests that have this method, and this in their key."""
    left = list(faults)

    def fault(its_method, its_key):
        if left and method in (None, its_method) and key in its_key:
            return left.pop(0)

    fault.left = left
    return fault
