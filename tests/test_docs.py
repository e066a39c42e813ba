# SPDX-License-Identifier: Apache-2.0
"""The docs' Python examples run, and their links lead somewhere."""

import gc
import os
import re
import shutil
from pathlib import Path
from unittest.mock import patch
from urllib.parse import unquote, urlsplit

import demo
import pytest
from markdown_it import MarkdownIt

from tests.entrypoints.caption.live.footage import footage
from tests.entrypoints.caption.live.media_server import media_server  # noqa: F401
from tests.entrypoints.launchers.harness import FAKE_ENGINE
from vllm.multimodal.audio import AUDIO_LOADER_REGISTRY

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
CAMERA = "rtsp://door.example/1"
# What a page's examples must print, beside what their own comments promise.
OUTPUTS = {
    "captioning_live.md": r"(?m)^rtsp://127\S+ \S+Z .*recording",
    "captioning_python.md": r"a\.mp4 What happens\? recording",
    "without_a_gpu.md": r"(?i)rabbit|bunny",
}


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))


EXAMPLES = [
    pytest.param(
        page,
        token.content,
        id=f"{page.name}:{token.map[0] + 1}",
        marks=[pytest.mark.slow_test] if "LLM(" in token.content else [],
    )
    for page in PAGES
    for token in tokens(page)
    if token.type == "fence" and token.info in ("python", "py")
]


@pytest.fixture
def code(example, request):
    """The example, with a camera on this machine in place of the one that it names."""
    assert "://" not in example.replace(CAMERA, "")
    if CAMERA not in example:
        yield example
        return
    server = request.getfixturevalue("media_server")
    with server.camera("door", *[footage(seconds=20)] * 200, speed=20):
        yield example.replace(CAMERA, server.url("door"))


@pytest.mark.parametrize(("page", "example"), EXAMPLES)
def test_an_example_runs(page, code, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in re.findall(r'"(\w+\.mp4)"', code):
        shutil.copy(demo.sample_clip(), name)
    # `caption` gets a fake engine. `LLM` starts a real one.
    monkeypatch.setenv("PYTHONPATH", str(FAKE_ENGINE), prepend=os.pathsep)
    monkeypatch.setenv("FAKE_FOLDER", str(tmp_path))
    with patch.dict(os.environ), patch.dict(AUDIO_LOADER_REGISTRY.name2class):
        exec(compile(code, page, "exec"), {"__name__": "__main__"})
        gc.collect()
    output = capsys.readouterr().out
    for promised in re.findall(r"(?m)^ *print\(.*\)  # (.+)$", code):
        assert promised in output.splitlines()
    assert re.search(OUTPUTS.get(page.name, ""), output)


def test_the_examples_are_found():
    assert OUTPUTS.keys() <= {example.values[0].name for example in EXAMPLES}


def anchors(page):
    """The names that GitHub gives to a page's headings."""
    parsed = tokens(page)
    headings = (b for a, b in zip(parsed, parsed[1:]) if a.type == "heading_open")
    texts = ("".join(part.content for part in h.children) for h in headings)
    return {re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in texts}


def broken_links(page):
    parts = (part for token in tokens(page) for part in token.children or ())
    for link in filter(None, (p.attrGet("href") or p.attrGet("src") for p in parts)):
        url = urlsplit(link)
        target = page.parent / unquote(url.path) if url.path else page
        if url.scheme:
            continue
        if not target.exists() or url.fragment and url.fragment not in anchors(target):
            yield link


def test_every_relative_link_leads_to_a_file_and_a_heading():
    broken = [f"{page.name}: {link}" for page in PAGES for link in broken_links(page)]
    assert broken == []


def test_a_broken_link_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# `A`: b\n[1](#a-b) [2](page.md#c) ![3](gone.png) [4](https://a.invalid)\n"
    )
    assert list(broken_links(page)) == ["page.md#c", "gone.png"]
