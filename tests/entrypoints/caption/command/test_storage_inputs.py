# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import gzip
import io
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from tests.entrypoints.launchers.harness import events, make_clips, read_lines
from tests.multimodal.sources.s3_server import bucket, s3_server  # noqa: F401
from vllm.multimodal.sources import storage

from ..samples import BIKES
from ..web import write_shard
from .harness import OUT, caption, captioned

# ruff: noqa: F811


def put(bucket, objects):
    store, _ = storage.store_and_key(bucket)
    for key, content in objects.items():
        store.put(key, content.encode() if isinstance(content, str) else content)


def paths(below):
    return sorted(line["path"].removeprefix(below) for line in read_lines())


def test_a_folder_gives_its_videos_to_an_engine_that_may_read_them(
    bucket, fake_engine, capsys
):
    names = [
        "a/é 1.MP4",
        "a/b/#2?%41.mp4",
        "a/.snapshot/x/1.mp4",
        "a/1.txt",
        "ab/1.mp4",
    ]
    put(bucket, {name: name for name in names})
    for folder in ("a", "a/"):
        assert caption(f"{bucket}/{folder}") == 0
    assert captioned() == sorted(names[:2]) and len(events("clip")) == 2
    assert paths(bucket) == ["/a/b/%232%3F%2541.mp4", "/a/é 1.MP4"]
    assert "Folders skipped: 1 hidden" in capsys.readouterr().err
    assert "s3://" in events("options")[0]["options"]["allowed_media_storage_prefixes"]


def test_manifests_shards_and_patterns(bucket, server):
    table = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"path": ["c/2.mp4"]}), table)
    rows = f"path\n..\\1 #.mp4\n{bucket}/3.mp4\n"
    shard = Path(write_shard("s.tar", {"4.mp4": "four"})).read_bytes()
    put(bucket, {"1 #.mp4": "one", "m/c/2.mp4": "two", "3.mp4": "three"})
    put(bucket, {"m/a.csv.gz": gzip.compress(rows.encode()), "s/0.tar": shard})
    put(bucket, {"m/b.parquet": table.getvalue(), "s/0.idx": "no clip"})
    inputs = [f"{bucket}/{name}" for name in ("m/a.csv.gz", "m/b.parquet", "s/*.tar")]
    assert caption(*inputs, server) == 0
    assert captioned() == ["four", "one", "three", "two"]
    assert paths(bucket) == ["/1 %23.mp4", "/3.mp4", "/m/c/2.mp4", "/s/0.tar/4.mp4"]


def test_a_recording_is_split_where_it_lies(bucket, server):
    put(bucket, {"a.mp4": Path(BIKES).read_bytes()})
    assert caption(f"{bucket}/a.mp4", server, "--window=6") == 0
    assert sorted(event["times"] for event in events("times")) == ["0,6", "6,10"]


def test_a_signed_manifest_and_shard_resume_and_leave_no_signature(server, capsys):
    Path("m.csv").write_text(f"path,note\n{make_clips('a')}/000.mp4,x\n,no path\n")
    write_shard("s.tar", {"1.mp4": "one", "2.mp4": "two"})

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as web:
        threading.Thread(target=web.serve_forever, daemon=True).start()
        site = f"http://127.0.0.1:{web.server_port}"
        for query in ("?X-Amz-Signature=secret1", "?X-Amz-Signature=secret2"):
            assert caption(f"{site}/m.csv{query}", f"{site}/s.tar{query}", server) == 1
        assert caption(f"{site}/gone.csv{query}", server) == 2
        web.shutdown()
    assert paths(site) == ["", "/clips/000.mp4", "/s.tar/1.mp4", "/s.tar/2.mp4"]
    assert (captioned(), len(events("clip"))) == (["a", "one", "two"], 3)
    said = capsys.readouterr().err
    assert "404" in said and "secret" not in OUT.read_text() + said


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("/gone.csv", "no such object"),
        ("/a", "no videos found"),
        ("-gone/a/", "NoSuchBucket"),
        ("/a.mp4?sig=secret", "no user and no query"),
    ],
)
def test_what_is_not_there_is_named(bucket, capsys, name, message):
    put(bucket, {"a/1.txt": "x"})
    assert caption(bucket + name, "--dry-run") == 2
    said = capsys.readouterr().err
    assert message in said and "secret" not in said
