# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The report, in Chromium."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from vllm.entrypoints.caption.outputs.report import tallies
from vllm.entrypoints.caption.outputs.report.writer import write_report

from .samples import BIKES, store, stored

MARKUP = "</script><img src=x onerror=alert(1)>\"'{{ 1 }}"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "The tests need Chromium on PATH"
    with sync_playwright() as playwright:
        no_network = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=program, args=no_network)


@pytest.fixture
def report(browser):
    """Opens the report of some lines. The page may not complain, alert or fetch."""
    page, events = browser.new_page(viewport={"width": 1000, "height": 700}), []
    for kind in ("console", "pageerror", "dialog"):
        page.on(kind, lambda event: events.append(event))
    page.on("request", lambda r: r.url.endswith("/a.html") or events.append(r))

    def open_(lines, size=100):
        store(*lines)
        write_report(Path("a.html"), "Title", stored(), size)
        page.goto(Path("a.html").absolute().as_uri())
        return page

    yield open_
    page.close()
    assert events == []


def counts(page, field):
    labels = page.get_by_role("group", name=field, exact=True).locator("label")
    return [" ".join(text.split()) for text in labels.all_inner_texts()]


def shown(page):
    return page.locator("article:visible h3").all_inner_texts()


def test_counts_cover_the_whole_output_and_a_rare_label_has_an_example(report):
    def line(number):
        place = MARKUP if number == 123 else "road" if number % 3 else "park"
        tags = ["a", "a", "b"][: number % 4]
        labels = {"place": place, "tags": tags, "more": {"text": f"no. {number}"}}
        return {"caption": "{}", "labels": labels}

    page = report([*map(line, range(200)), {"error": MARKUP}], size=5)
    assert counts(page, "Result") == ["captioned 200", "failed 1"]
    assert counts(page, "labels.place") == ["road 133", "park 66", f"{MARKUP} 1"]
    assert counts(page, "labels.tags") == ["a 150", "b 50"]
    expect(page.get_by_text("All its 200 values differ")).to_be_visible()
    page.get_by_label(MARKUP).check()
    assert shown(page) == ["123"]
    expect(page.locator("#shown")).to_have_text("Examples: 1 of 7")


def test_the_filter_joins_words_and_fields(report):
    rows = [("Café dog", "x", True), ("CAFÉ cat", "y", False), ("A dog", "z", True)]
    lines = [{"caption": t, "labels": {"t": t, "k": k, "ok": ok}} for t, k, ok in rows]
    lines[0] |= {"path": str(BIKES), "timestamps": [0, 2, 4]}
    page = report(lines)
    widths = page.locator("img").evaluate_all("all => all.map(i => i.naturalWidth)")
    assert widths == [240] * 3
    for words, ids in [("café", "01"), ("dog BIKES", "0"), ("[", ""), ("", "012")]:
        page.get_by_label("Filter").fill(words)
        assert sorted(shown(page)) == list(ids)
    for label, ids in [("x 1", "0"), ("y 1", "01"), ("false 1", "1")]:
        page.get_by_label(label, exact=True).check()
        assert sorted(shown(page)) == list(ids)
    page.set_viewport_size({"width": 360, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_timeline_has_every_piece_in_its_place(report):
    lines = [
        {"caption": "A dog", "start": 1000, "end": 3000},
        {"caption": MARKUP, "start": 0, "end": 2000},
        {"error": "Bad.", "start": 3000, "end": 4000},
        {"caption": "Whole", "path": "/b.mp4"},
    ]
    page = report(lines, size=1)
    lane = page.locator(".lane").first.bounding_box()
    places = {}
    for link in page.locator("section .lane a").all():
        box, times = link.bounding_box(), link.get_attribute("title").split()[0]
        spot = (box["x"] - lane["x"], box["width"])
        places[times] = (
            *(round(n / lane["width"], 2) for n in spot),
            box["y"] > lane["y"],
        )
    assert places == {
        "0:00–33:20": (0, 0.5, False),
        "16:40–50:00": (0.25, 0.5, True),
        "50:00–1:06:40": (0.75, 0.25, False),
    }
    page.locator(".lane a").first.click()
    expect(page.locator("li:target .text")).to_be_in_viewport()
    expect(page.locator("li:target .text")).to_have_text(MARKUP)
    page.get_by_label("Filter").fill("dog")
    expect(page.locator(".lane a:not(.off)")).to_have_attribute(
        "title", "16:40–50:00 A dog"
    )


def test_a_large_output_keeps_whole_recordings_and_no_wrong_count(report, monkeypatch):
    monkeypatch.setattr(tallies, "_MOST_PIECES", 10)
    monkeypatch.setattr(tallies, "_MOST_VALUES", 10)
    lines = [
        {"caption": "1", "labels": n // 2, "path": f"/{n % 20}.mp4", "start": n // 20}
        for n in range(60)
    ]
    page = report(lines, size=1)
    expect(page.get_by_text("Recordings (a random 3)")).to_be_visible()
    assert page.locator("summary").all_inner_texts() == ["3 lines"] * 3
    assert counts(page, "labels") == []
    expect(page.get_by_text("too many different values")).to_be_visible()
