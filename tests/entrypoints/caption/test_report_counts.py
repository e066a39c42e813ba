# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import io
from pathlib import Path

import av
import numpy as np
import pybase64 as base64
import regex as re
from PIL import Image

from vllm.entrypoints.caption.job.record import Record
from vllm.entrypoints.caption.outputs.report.writer import write_report

MARKUP = "<script>alert(1)</script>\"'"
SETTINGS = {"model": MARKUP, "prompt": MARKUP, "prompt_source": "command"}


def pictures(page):
    found = re.findall('base64,([^"]+)', page)
    return [Image.open(io.BytesIO(base64.b64decode(jpeg))) for jpeg in found]


def test_thumbnails_are_of_the_clip_and_text_is_escaped(tmp_path):
    clip = tmp_path / "<i>.mp4"
    with av.open(str(clip), "w") as file:
        stream = file.add_stream("libx264", 10, width=640, height=320)
        for number in range(10):
            picture = np.full((320, 640, 3), 25 * number, np.uint8)
            file.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        file.mux(stream.encode())
    records = [
        Record(id=MARKUP, path=str(clip), caption=MARKUP, decoder=MARKUP, **SETTINGS),
        Record(id="b", path="/<i>", caption="{}", labels={MARKUP: 1}, **SETTINGS),
        Record(id="c", path="/<i>", error=MARKUP, **SETTINGS),
    ]
    write_report(Path("page.html"), MARKUP, records, 10)
    page = Path("page.html").read_text()
    assert page.count("<script") == 1 and "<i>" not in page
    assert page.count("&lt;script&gt;") == 10
    assert "No thumbnails: Cannot read the file" in page
    assert "did not say which frames" in page
    images = pictures(page)
    assert re.findall("<figcaption>0:(.*?)<", page) == ["00", "00.3", "00.6", "00.9"]
    assert {image.size for image in images} == {(240, 120)}
    assert [round(np.mean(image) / 25) for image in images] == [0, 3, 6, 9]
