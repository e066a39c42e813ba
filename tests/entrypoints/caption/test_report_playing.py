# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Playing a piece in the report, in Chromium."""

import io
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from vllm.entrypoints.caption.job.clip import Clip

from .report_browser import browser as browser
from .report_browser import piece
from .report_browser import report as report
from .web import Replying, Site

AT_REST = """(view) => {
  const video = document.querySelectorAll("video")[view];
  return video && !video.closest(".loading") && video.paused && !video.seeking;
}"""


def counting(name, first_tick=0, codec="libx264", sound_from=None):
    """Four seconds, in which frame N has the grey 6 N and lasts a tenth of a second."""
    with av.open(str(path := Path(name).absolute()), "w") as file:
        stream = codec and file.add_stream(codec, 10, width=64, height=48)
        sound = sound_from is not None and file.add_stream("libopus", layout="mono")
        for number in range(40):
            if codec:
                frame = av.VideoFrame.from_ndarray(
                    np.full((48, 64, 3), 6 * number, "u1")
                )
                frame.pts = first_tick + number
                file.mux(stream.encode(frame))
            if sound:
                frame = av.AudioFrame.from_ndarray(
                    np.zeros((1, 4800), "i2"), layout="mono"
                )
                frame.sample_rate, frame.pts = 48000, 4800 * (sound_from + number)
                file.mux(sound.encode(frame))
        for each in file.streams:
            file.mux(each.encode())
    return str(path)


def open_first(page):
    page.locator("canvas").press("Home")


def expect_frame(page, number, view=0):
    """Wait until the video has come to rest on this frame."""
    page.wait_for_function(AT_REST, arg=view)
    for _ in range(10):
        shot = Image.open(io.BytesIO(page.locator("video").nth(view).screenshot()))
        seen = round(shot.getpixel((shot.width // 2, shot.height // 2))[1] / 6)
        if seen == number:
            return
    raise AssertionError(f"Frame {seen} is on show")


def play(page):
    video = page.locator("video")
    video.evaluate(
        """(video) => {
          window.began = new Promise((done) => (video.onplaying = done));
        }"""
    )
    page.get_by_role("button", name="Play", exact=True).click()
    page.evaluate("began")


@pytest.mark.parametrize(
    "name,options",
    [
        ("é #1?%41.mp4", {}),
        ("late.mp4", {"first_tick": 70}),
        ("late.mkv", {"first_tick": 70}),
        ("sound_first.mp4", {"first_tick": 8, "sound_from": 0}),
        ("sound_first.mkv", {"first_tick": 8, "sound_from": 0}),
    ],
)
def test_a_piece_plays_over_its_own_range(report, name, options):
    page = report([piece(counting(name, **options), 1.5, 2)], size=0)
    open_first(page)
    expect_frame(page, 15)
    # The second time, it begins again at its own start.
    for _ in range(2):
        play(page)
        expect_frame(page, 19)
    page.get_by_label("Time in the piece").press("Home")
    expect_frame(page, 15)


@pytest.mark.parametrize("end,frame", [(3.5, 34), (3.9, 38), (4, 39)])
def test_a_busy_page_still_ends_on_the_last_frame_of_the_piece(report, end, frame):
    page = report([piece(counting("a.mp4"), 3.3, end)], size=0)
    open_first(page)
    expect_frame(page, 33)
    play(page)
    page.evaluate("for (const from = Date.now(); Date.now() < from + 1000; );")
    expect_frame(page, frame)


class Ranges(Replying):
    def do_GET(self):
        self.server.asked.append(self.path)
        if not (file := Path(self.path[1:])).exists():
            return self.reply(404)
        data = file.read_bytes()
        if not self.headers["Range"] or "whole" in self.path:
            return self.reply(200, data, {"Content-Type": "text/html"})
        start = int(self.headers["Range"][6:].partition("-")[0])
        part = {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"}
        self.reply(206, data[start:], part)


def test_a_url_is_fetched_only_to_be_played(report):
    counting("a.mp4")
    with Site(Ranges) as site:
        paths = [f"{site.url}/{name}.mp4" for name in "ab"]
        page = report([piece(path, 1.5, 2) for path in paths], size=0)
        for canvas in page.locator("canvas").all():
            canvas.press("Home")
        buttons = page.get_by_role("button", name="Play from its URL")
        expect(buttons).to_have_count(2)
        assert site.asked == page.fetched == []
        buttons.last.click()
        expect(page.locator(".why")).to_contain_text("need credentials")
        buttons.first.click()
        page.wait_for_function(
            """() => {
              const video = document.querySelector("video");
              return video?.played.length && video.paused && video.currentTime < 2;
            }"""
        )
        start = page.locator("video").evaluate("(video) => video.played.start(0)")
        assert start == pytest.approx(1.5, abs=0.01)


def test_a_server_without_ranges_shows_no_wrong_picture(report):
    counting("whole.mp4")
    with Site(Ranges) as site:
        page = report([piece(f"{site.url}/whole.mp4", 1.5, 2)], size=0)
        open_first(page)
        page.get_by_role("button", name="Play from its URL").click()
        expect(page.locator(".why")).to_contain_text("does not allow seeking")


def test_a_whole_clip_plays_to_its_end(report):
    page = report([{"path": counting("a.mp4"), "caption": "x"}], size=0)
    page.click(".piece > summary")
    expect_frame(page, 0)
    page.get_by_label("Time in the piece").press("End")
    expect_frame(page, 39)


def test_a_page_from_a_server_plays_a_copy_that_the_reader_chooses(report):
    path = counting("a.mp4")
    with Site(Ranges) as site:
        page = report([piece(path, 1.5, 2)], size=0, url=f"{site.url}/a.html")
        open_first(page)
        expect(page.locator(".why")).to_contain_text("may not read your files")
        with page.expect_file_chooser() as chooser:
            page.get_by_role("button", name="Choose a copy").click()
        chooser.value.set_files(path)
        expect_frame(page, 15)


def test_a_file_that_has_moved_is_played_from_its_input(report):
    moved = Clip("a", counting("new.mp4"))
    page = report([piece("/old.mp4", 1.5, 2)], size=0, locate=lambda _: moved)
    open_first(page)
    expect_frame(page, 15)


def test_each_view_is_played_on_its_own_clock(report):
    views = {name: counting(f"{name}.mp4") for name in ("front", "rear")}
    line = piece(views["front"], 1.5, 2, views=views, view_offsets={"rear": 1.2})
    page = report([line], size=0)
    open_first(page)
    expect_frame(page, 15)
    expect_frame(page, 27, view=1)


def test_sounds_and_photos(report):
    sound = counting("a.ogg", codec=None, sound_from=0)
    Image.new("RGB", (90, 30), "red").save(photo := Path("b.png").absolute())
    lines = [piece(sound, 1.5, 2, media="audio")]
    page = report(
        [*lines, {"path": str(photo), "media": "image", "caption": "x"}], size=0
    )
    for canvas in page.locator("canvas").all():
        canvas.press("Home")
    page.get_by_role("button", name="Play", exact=True).click()
    page.wait_for_function(
        """() => {
          const { played, paused, currentTime } = document.querySelector("audio");
          return played.length && played.start(0) > 1.49 && paused && currentTime < 2;
        }"""
    )
    seen = Image.open(io.BytesIO(page.locator(".player img").screenshot()))
    assert seen.getpixel((seen.width // 2, seen.height // 2))[:3] == (255, 0, 0)


def test_it_says_why_a_piece_cannot_be_played(report):
    plain = counting("a.mp4")
    reasons = {
        "/gone.mp4": "not at this path",
        counting("b.flv", codec="flv"): "cannot play .flv files",
        counting("c.mkv", codec="ffv1", sound_from=0): "cannot decode",
        f"{Path.cwd()}/s.tar/a.mp4": "tar archive",
        "s3://bucket/a.mp4": "cannot read s3://",
        f"file://{plain}#track=rear": "one track",
        f"file://{plain}#bytes=0-99": "range of bytes",
        plain: "ends before this piece",
    }
    page = report([piece(path, 9, 10) for path in reasons], size=0)
    for path, reason in reasons.items():
        card = page.locator(
            ".recording", has=page.locator(f'header p:text-is("· {path}")')
        )
        card.locator("canvas").press("Home")
        expect(card.locator(".why")).to_contain_text(reason)
