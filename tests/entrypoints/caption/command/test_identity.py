# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A clip is the same clip under a new signature or in a new folder."""

import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.entrypoints.launchers.harness import events, make_clips, read_lines
from vllm.entrypoints.caption.job import CaptionError
from vllm.entrypoints.caption.runners.engines import ServerRunner
from vllm.entrypoints.caption.runners.in_flight import InFlight

from .harness import OUT, caption, captioned


@pytest.fixture
def site():
    """It serves `clips`, and notes what was asked for."""
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    handler = partial(Handler, directory=make_clips("a", "b"))
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as web:
        threading.Thread(target=web.serve_forever).start()
        yield f"http://127.0.0.1:{web.server_port}", asked
        web.shutdown()


def write_list(urls, has_ids):
    rows = [{"url": u, "id": n if has_ids else None} for n, u in enumerate(urls)]
    Path("list.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return "list.jsonl"


@pytest.mark.parametrize("has_ids", [False, True])
@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("field", ["X-Amz-Signature", "token"])
def test_a_job_resumes_when_signed_anew(server, site, capsys, field, is_old, has_ids):
    base, asked = site

    def signed(secret):
        names = ("000.mp4?id=1", "000.mp4?id=2", "001.mp4?id=1")
        return [f"{base}/{name}&{field}={secret}" for name in names]

    assert caption(write_list(signed("first")[:2], has_ids), server) == 0
    assert "first" not in OUT.read_text()
    if is_old:
        lines = OUT.read_text()
        for end in ("?id=1", "?id=2"):
            lines = lines.replace(f'{end}"', f'{end}&{field}=first"')
        OUT.write_text(lines)
    asked.clear()
    assert (
        caption(write_list(signed("second"), has_ids), server, "--report=a.html") == 0
    )
    assert captioned() == ["a", "a", "b"]
    assert len(events("clip")) == 3
    # The report fetched its thumbnails with the new signature.
    assert f"/000.mp4?id=2&{field}=second" in asked
    shown = Path("a.html").read_text() + capsys.readouterr().err
    assert "=first" not in shown and "=second" not in shown + OUT.read_text()


def test_tokens_that_alone_tell_clips_apart_keep_them_apart(server, site):
    urls = [f"{site[0]}/000.mp4?token=secret{number}" for number in range(3)]
    for order in (urls[:2], urls[::-1]):
        assert caption(write_list(order, False), server) == 0
    assert len({line["id"] for line in read_lines()}) == len(events("clip")) == 3
    assert "secret" not in OUT.read_text()


def test_a_refusal_shows_no_credential(server, capsys):
    rows = [f"1,http://me:secret@127.0.0.1/{name}.mp4?sig=secret" for name in "ab"]
    Path("list.csv").write_text("\n".join(["id,url", *rows]))
    assert caption("list.csv", server) == 2
    message = capsys.readouterr().err
    assert "both have the id" in message and "secret" not in message


def test_a_data_set_with_ids_may_move_but_not_be_swapped(server, capsys):
    def run(folder):
        return caption(write_list([f"{folder}/000.mp4"], True), server)

    assert run(make_clips("a")) == 0
    assert run(make_clips("longer", folder="other")) == 2
    assert "under the id '0'" in capsys.readouterr().err
    assert run(Path("clips").rename("moved")) == 0
    assert captioned() == ["a"]


def test_no_cell_brings_a_credential_into_a_prompt_or_a_file(server, site):
    url, question = f"{site[0]}/000.mp4", "Is it http://h/a? Ask me@h."
    options = ("--keep-columns=*", "--prompt-template={url} {more}", "--export=a.csv")
    for secret in ("first", "second"):
        notes = [f"See ({url}?sig={secret}).", f"s3://me:{secret}@b/c", question]
        more = {"notes": notes, "cover": f"{site[0]}/a b.jpg?token={secret}"}
        row = {"url": f"{url}?X-Amz-Signature={secret}", "more": more}
        Path("list.jsonl").write_text(json.dumps(row))
        assert caption("list.jsonl", server, *options) == 0
        assert "first" not in OUT.read_text() + Path("a.csv").read_text()
    (line,) = read_lines()
    notes = [f"See ({url}).", "s3://b/c", question]
    more = {"notes": notes, "cover": f"{site[0]}/a b.jpg"}
    assert line["columns"] == {"url": url, "more": more}
    assert line["prompt"] == f"{url} {json.dumps(more)}"


def test_a_quoted_url_that_names_no_file_may_be_signed_anew(server):
    def run(page):
        row = {"path": f"{make_clips('a')}/000.mp4", "page": f"https://host/{page}"}
        Path("list.jsonl").write_text(json.dumps(row))
        return caption("list.jsonl", server, "--prompt-template=See {page}")

    assert [run(f"watch?v=1&token={secret}") for secret in "ab"] == [0, 0]
    assert len(events("clip")) == 1
    assert run("watch?v=2&token=b") == 2


def test_a_servers_password_is_not_shown(server, capsys):
    with_user = server.replace("//", "//me:secret@")
    assert caption(make_clips("a"), with_user, "--api-key=k") == 2
    assert "a user in its URL or an API key" in capsys.readouterr().err
    with pytest.raises(CaptionError) as refusal:
        ServerRunner(with_user.partition("=")[2], None, "other", InFlight(1, 1), False)
    assert str(refusal.value) == f"{server.partition('=')[2]} serves alias, not other"


def test_an_earlier_lines_leak_is_not_exported_and_does_not_end_the_job(server):
    leak = "https://h/a.jpg?w=1\\u0026X-Amz-Signature=secret"
    row = {"path": f"{make_clips('a')}/000.mp4", "page": leak}
    Path("list.jsonl").write_text(json.dumps(row))
    run = ("list.jsonl", server, "--keep-columns=page", "--prompt-template=See {page}")
    assert caption(*run) == 0
    (line,) = read_lines()
    line |= {"caption": "A", "prompt": f"See {leak}", "columns": {"page": leak}}
    OUT.write_text(json.dumps(line) + "\n")
    assert caption(*run, "--export=a.csv") == 0
    assert "secret" not in Path("a.csv").read_text() and len(events("clip")) == 1
