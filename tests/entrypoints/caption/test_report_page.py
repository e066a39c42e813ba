# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Checking pieces in the report, in Chromium: timelines, details and frames."""

import io
import itertools
from pathlib import Path

import av
import numpy as np
from PIL import Image
from playwright.sync_api import expect

from .report_browser import browser as browser
from .report_browser import (
    counts,
    facts,
    names,
    on_both_screens,
    piece,
    search,
    tick,
)
from .report_browser import report as report
from .web import site as site

MARKUP = "</script><!--<img src=x onerror=alert(1)>\"'{{ 1 }}\u2028&amp;"


def press(page, canvas, share, lane=0.5):
    """Click or tap so far along a timeline."""
    box = canvas.bounding_box()
    place = {"x": share * box["width"], "y": lane * box["height"]}
    is_phone = page.viewport_size["width"] < 500
    (canvas.tap if is_phone else canvas.click)(position=place)


def colours(canvas, *shares):
    picture = Image.open(io.BytesIO(canvas.screenshot())).convert("RGB")
    return [picture.getpixel((share * picture.width, 3)) for share in shares]


def is_uncovered(element):
    return element.evaluate(
        """(element) => {
          const { x, y, width, height } = element.getBoundingClientRect();
          return [y + 2, y + height - 2].every((top) =>
            element.contains(document.elementFromPoint(x + width / 2, top)));
        }"""
    )


def test_every_recording_is_listed_even_with_one_piece_or_none(report):
    lines = [
        piece(f"/r{n}.mp4", start, start + 1, caption="dog" if start == 1 else "cat")
        for n in range(26)
        for start in range(1 + n % 3)
    ]
    page = report([*lines, {"id": "/r26.mp4", "path": "/r26.mp4", "error": "Empty"}])
    assert page.inner_text("#shown") == f"{len(lines) + 1} pieces · 27 recordings"
    seen = page.locator("h3").all_inner_texts()
    page.get_by_role("button", name="Next page").click()
    assert seen + page.locator("h3").all_inner_texts() == [
        f"r{n}.mp4" for n in range(27)
    ]
    press(page, page.locator("canvas").last, 0.5)
    expect(page.locator(".panel .failed")).to_have_text("Failed: Empty")
    assert search(page, "dog") == f"17 of {len(lines) + 1} pieces · 17 of 27 recordings"
    assert page.locator(".count").all_inner_texts()[:2] == [
        "1 of 2 pieces",
        "1 of 3 pieces",
    ]


def test_a_timeline_has_every_piece_in_its_place(report):
    page = report(
        [
            piece("/a.mp4", 1000, 3000, caption="A dog"),
            piece("/a.mp4", 0, 2000),
            piece("/a.mp4", 3000, 3500, error="Bad"),
            piece("/a.mp4", 3500, 4000, error="Dark", skipped="black"),
        ]
    )
    canvas = page.locator("canvas")
    before = colours(canvas, 0.1, 0.6, 0.8, 0.9)
    assert len(set(before)) == 4
    for share, lane, times in [
        (0.3, 0.25, "0:00 – 33:20"),
        (0.3, 0.75, "16:40 – 50:00"),
        (0.9, 0.25, "58:20 – 1:06:40"),
    ]:
        press(page, canvas, share, lane)
        expect(page.locator(".panel h4.times")).to_have_text(times)
    search(page, "bad")
    first, _, failed, skipped = colours(canvas, 0.1, 0.6, 0.8, 0.9)
    assert first == skipped != before[0] and failed == before[2]


@on_both_screens
def test_a_piece_of_a_long_recording_opens_in_place_and_zooms_in(report, screen):
    paths = [f"/{n}.mp4" for n in range(8)]
    page = report(
        [piece(p, s, s + 3) for p in paths for s in range(0, 1800, 3)], screen
    )
    card = page.locator(".recording").nth(4)
    canvas, text = card.locator("canvas"), card.locator(".answer > .text")
    press(page, canvas, 0.5)
    start = int(text.inner_text().split()[1])
    assert abs(start - 900) <= 9
    assert all(map(is_uncovered, [canvas, card.locator("h4.times"), text]))
    assert page.locator(".opened").count() == 1
    # The piece is still under the pointer, and now 24 pixels wide.
    width = canvas.bounding_box()["width"]
    for pieces in (0, 1, -1, 3):
        press(page, canvas, 0.5 + 24 * pieces / width)
        expect(text).to_have_text(f"From {start + 3 * pieces}")
    card.get_by_label("Next piece").click()
    expect(text).to_have_text(f"From {start + 12}")

    box = canvas.bounding_box()
    page.mouse.move(x := box["x"] + width / 2, y := box["y"] + 9)
    page.mouse.down()
    page.mouse.move(x - 5 * 24, y, steps=3)
    page.mouse.up()
    expect(text).to_have_text(f"From {start + 12}")
    press(page, canvas, 0.5)
    expect(text).to_have_text(f"From {start + 15}")

    axis = card.locator(".axis span").first
    card.get_by_label("Show the whole recording").click()
    expect(axis).to_have_text("0:00")
    card.get_by_label("Zoom in").click()
    expect(axis).not_to_have_text("0:00")
    card.get_by_label("Zoom out").click()
    expect(axis).to_have_text("0:00")
    canvas.press("+")
    expect(axis).not_to_have_text("0:00")
    canvas.hover()
    page.keyboard.down("Control")
    page.mouse.wheel(0, 2000)
    expect(axis).to_have_text("0:00")
    assert (
        page.evaluate("document.documentElement.scrollWidth")
        == page.viewport_size["width"]
    )


def test_the_keyboard_reaches_any_piece_in_a_few_presses(report):
    lines = [
        piece(f"/{n}.mp4", s, s + 1, labels={"k": s % 50, "rare": ["cat"] * (s == 300)})
        for n in range(5)
        for s in range(500)
    ]
    page = report(lines)
    card = page.locator(".recording").nth(3)
    canvas, times = card.locator("canvas"), card.locator("h4.times")
    for presses in itertools.count(1):
        page.keyboard.press("Tab")
        assert presses <= 12
        if canvas.evaluate("(canvas) => canvas === document.activeElement"):
            break
    for key, start in [("ArrowRight", "0:00"), ("End", "8:19"), ("ArrowLeft", "8:18")]:
        page.keyboard.press(key)
        expect(times).to_contain_text(f"{start} –")
    page.keyboard.press("Escape")
    expect(times).to_have_count(0)
    page.keyboard.press("/")
    page.keyboard.type("cat")
    expect(page.locator("#shown")).to_contain_text("5 of 2,500 pieces")
    canvas.press("Home")
    expect(times).to_have_text("5:00 – 5:01")
    search(page, "")
    page.get_by_role("checkbox").nth(1).focus()
    for key in ("ArrowDown", "Space"):
        page.keyboard.press(key)
    expect(page.locator(".chip")).to_have_text("labels.k: 1")


def test_all_that_the_lines_say_is_shown(report):
    known = {
        "facts": {"width": 640, "codec": "h264", "has_audio": True},
        "transcript": [{"start": 61.5, "end": 62, "text": "Hello."}],
        "warnings": [{"kind": "cut_short", "message": "It ends early."}],
        "columns": {"serial": 12345678901234567891},
        "timestamps": [60, 61, 62],
        "views": {"front": "s3://b/f.mp4", "rear": "s3://b/r.mp4"},
    }
    first = piece("/a.mp4", 60, 63, **known)
    name = first["id"]
    page = report(
        [
            first | {"id": f"{name}#q=a", "question": "a", "finish_reason": "length"},
            first | {"id": f"{name}#q=b", "question": "b", "labels": {"x": [1, "y"]}},
            piece(
                "/a.mp4", 63, 66, error="Same", skipped="duplicate", duplicate_of=name
            ),
            {"id": "s", "path": "/a.mp4", "summarizes": 2, "caption": "All in all"},
        ],
        size=0,
    )
    totals = ["2 pieces", "1 captioned", "0 failed", "1 skipped"]
    assert page.locator("#totals > *").all_inner_texts() == totals
    assert counts(page, "Skipped because") == {"duplicate": "1"}
    assert counts(page, "Warnings") == {"answer cut short": "1", "file: cut short": "1"}
    expect(page.locator(".recording summary")).to_contain_text(
        "Summary of 2 piecesAll in"
    )
    canvas, panel = page.locator("canvas"), page.locator(".panel")
    canvas.press("Home")
    assert facts(panel) == {
        "Id": name,
        "Path": "/a.mp4",
        "View front": "s3://b/f.mp4",
        "View rear": "s3://b/r.mp4",
        "Model saw": "3 frames, 1:00 to 1:02",
        "width": "640",
        "codec": "h264",
        "has_audio": "true",
        "Column serial": "12345678901234567891",
    }
    assert panel.locator(".labels span").all_inner_texts() == ["1", "y"]
    assert panel.locator("figcaption").all_inner_texts() == ["front", "rear"]
    for text in ("From 60", "1:01.5Hello.", "It ends early.", "short by --max-tokens"):
        expect(panel).to_contain_text(text)
    canvas.press("End")
    expect(panel).to_contain_text("Skipped (duplicate): Same")
    page.get_by_role("button", name="Find the piece that it repeats").click()
    expect(page.locator("#shown")).to_contain_text("1 of 2 pieces")
    assert search(page, '"all in all"').startswith("0 of 2 pieces · 1 of 1 summary")


def test_a_camera_has_a_timeline_in_utc_and_is_never_read(report, site):
    def line(minute, **more):
        start, end = (f"2026-01-02T10:0{m}:00Z" for m in (minute, minute + 1))
        live = {"camera": "door", "start_utc": start, "end_utc": end}
        # Its own clock begins again when it reconnects.
        return piece(f"{site.url}/door", 0, 60, id=f"door{minute}", **live, **more)

    page = report([line(3), line(0), line(1, error="No signal", skipped="gap")], size=9)
    assert counts(page, "Camera") == {"door": "3"}
    press(page, page.locator("canvas"), 0.9)
    times = "2026-01-02 10:03:00 – 10:04:00 UTC"
    expect(page.locator(".panel h4.times")).to_have_text(times)
    expect(page.locator(".why")).to_contain_text("live camera")
    assert site.asked == []


@on_both_screens
def test_a_frame_of_720p_can_be_seen_in_full(report, screen):
    # Stripes of 4 pixels, as in small lettering.
    picture = np.zeros((720, 1280, 3), "u1")
    picture[200:400, 600:680] = np.tile(np.repeat([0, 255], 4), 10)[:, None]
    with av.open("a.mp4", "w") as file:
        stream = file.add_stream("libx264", 1, width=1280, height=720)
        for each in (0 * picture, picture):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(each)))
        file.mux(stream.encode())
    line = {"path": str(Path("a.mp4").absolute()), "timestamps": [0, 1], "caption": "x"}
    page = report([line], screen)
    expect(page.locator(".strip img")).to_have_count(2)
    page.click(".piece > summary")
    page.get_by_label("Enlarge the frame at 0:00").click()
    page.get_by_label("Next frame").click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("0:01 (2 of 2)")
    dialog.locator("img").click()
    assert dialog.locator("img").bounding_box()["width"] >= 1280
    seen = Image.open(io.BytesIO(dialog.locator(".view").screenshot())).convert("L")
    is_bright = np.asarray(seen)[seen.height // 2 - 50, 5:-25] > 128
    assert np.diff(is_bright).sum() == 20
    page.keyboard.press("Escape")
    expect(dialog).to_be_hidden()


def test_text_stays_text(report):
    everywhere = dict.fromkeys(
        ["model", "prompt", "system_prompt", "decoder", "duplicate_of"], MARKUP
    )
    labels = {MARKUP: MARKUP, "__proto__": {"constructor": float("nan")}}
    line = everywhere | {
        "path": f"javascript://{MARKUP}",
        "facts": {MARKUP: MARKUP},
        "views": {MARKUP: "javascript://%0aalert(1)"},
        "warnings": [{"kind": MARKUP, "message": MARKUP}],
        "transcript": [{"start": 0, "end": 1, "text": MARKUP}],
        "start": 0,
    }
    page = report(
        [
            line | {"id": MARKUP, "caption": MARKUP},
            line | {"id": "b", "caption": "{}", "labels": labels, "question": MARKUP},
            line | {"id": "c", "error": MARKUP, "skipped": MARKUP, "camera": MARKUP},
        ],
        size=0,
    )
    assert counts(page, f"{MARKUP}.__proto__.constructor".replace("\u2028", " ")) == {
        "NaN": "1"
    }
    page.locator("canvas").first.hover(position={"x": 50, "y": 5})
    expect(page.locator(".hint").first).to_contain_text("<img src=x")
    tick(page, "Warnings", f"file: {MARKUP}")
    page.get_by_text("List", exact=True).click()
    assert search(page, "<img onerror=alert(1)>").startswith("3 of 3 pieces")
    for row in page.locator(".piece > summary").all():
        row.click()
    expect(page.locator(".opened")).to_have_count(3)
    assert MARKUP in page.locator(".answer > .text").all_text_contents()
    assert len(names(page)) == 3 and page.fetched == []
    assert page.locator("img, video, [onerror]").count() == 0


def test_an_output_without_lines(report):
    page = report([])
    assert search(page, "a") == "0 of 0 pieces"
