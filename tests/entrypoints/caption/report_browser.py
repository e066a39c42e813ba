# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Open reports in Chromium, and read them as a person would."""

import json
import shutil
from pathlib import Path

import pytest
import regex as re
from playwright.sync_api import expect, sync_playwright

from vllm.entrypoints.caption.outputs.report.writer import write_report

from .samples import store, stored

DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {
    "viewport": {"width": 360, "height": 640},
    "is_mobile": True,
    "has_touch": True,
}
on_both_screens = pytest.mark.parametrize(
    "screen", [DESKTOP, PHONE], ids=["desktop", "phone"]
)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "The tests need Chromium on PATH"
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        only_here = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=program, args=only_here)


@pytest.fixture
def report(browser):
    """Opens the report of some lines. The page may not complain or alert.

    Its `fetched` lists what it has asked for, apart from itself.
    """
    pages, events = [], []

    def open_(lines, screen=DESKTOP, size=1, url=None, **options):
        store(*lines)
        write_report(Path("a.html"), "Title", stored(), size, **options)
        pages.append(page := browser.new_page(**screen))
        page.fetched = fetched = []
        for kind in ("pageerror", "dialog"):
            page.on(kind, lambda event: events.append(event))
        # A file that fails to load is logged, and the page says so too.
        page.on("console", lambda m: m.location["url"] in fetched or events.append(m))
        page.on("request", lambda r: r.url.endswith("a.html") or fetched.append(r.url))
        page.goto(url or Path("a.html").absolute().as_uri())
        page.wait_for_selector("#list > *")
        return page

    yield open_
    for page in pages:
        page.close()
    assert events == []


def piece(path, start, end, **more):
    """The line about a stretch of a recording."""
    line = {"id": f"{path}#t={start},{end}", "source_id": path, "path": path}
    line |= {"start": start, "end": end}
    return line | ({} if "error" in more else {"caption": f"From {start}"}) | more


def search(page, words):
    """Type them, and give the count beside them."""
    page.get_by_label("Search").fill(words)
    page.evaluate("new Promise((done) => setTimeout(done))")
    return page.inner_text("#shown")


def field(page, name):
    if page.get_attribute("#filters", "open") is None:
        page.get_by_text("Counts and filters").click()
    return page.get_by_role("group", name=name, exact=True)


def counts(page, name):
    """Each value of a field that is on show, with its count."""
    rows = field(page, name).locator("label").all_text_contents()
    return dict(
        re.fullmatch(r"(?s)(.*?) ([\d,]+(?: of [\d,]+)?)", r).groups() for r in rows
    )


def tick(page, name, value):
    field(page, name).get_by_title(value, exact=True).click()


def names(page):
    return page.locator(".piece .title > b").all_inner_texts()


def facts(element):
    rows = element.locator(".said > .facts").locator("dt, dd").all_inner_texts()
    return dict(zip(rows[::2], rows[1::2]))


def sampled(page):
    """The frames in a report's text: for each piece, its `pictures` and `note`."""
    return list(map(json.loads, re.findall(r'id="frames-\d+">(.*?)</script>', page)))
