# SPDX-License-Identifier: Apache-2.0
"""More of what cameras, phones, browsers, broadcasters and editors write.

`check_corpus.py --reference` fails three of these: the ffmpeg CLI follows a concat
list, and reports the raw timestamps of a spliced stream.
"""

from __future__ import annotations

import shlex

import numpy as np
from make_corpus import VP8, VP9, X264, X265, Corpus, draw, with_display_matrix

B_FRAMES = f"{X264} -x264-params b-adapt=0:bframes=3"


def add_cameras_and_phones(c: Corpus) -> None:
    clip = draw()
    data = c.encode(clip, X264, pix_fmt="yuv422p10le")
    c.video("h264_422_10bit.mp4", "a mirrorless camera's 4:2:2", data)
    data = c.encode(draw(20), f"{X264} -g 1", "mov", rate="10")
    c.video("all_intra.mov", "all-intra H.264", data, count=20, fps=10)
    stored = np.rot90(draw(width=240, height=320), 1, (1, 2))
    data = c.encode(stored, f"{X265} -tag:v hvc1", "mov", pix_fmt="yuv420p10le")
    data = with_display_matrix(data, 0, 1, -1, 0)
    c.video("portrait_10bit.mov", "a phone held upright", data, size=(240, 320))
    stored = draw(width=240, height=320).transpose(0, 2, 1, 3)
    data = with_display_matrix(c.encode(stored), 0, 1, 1, 0)
    c.video("selfie.mp4", "turned and mirrored", data, size=(240, 320))
    data = c.encode(
        draw(45, 352, 288), "-c:v h263 -q:v 2", "3gp", rate="15", matrix=None
    )
    c.video("old_phone.3gp", "H.263, at 12:11", data, count=45, fps=15, size=(384, 288))
    fields = "-flags +ildct+ilme -mpegts_m2ts_mode 1"
    data = c.encode(draw(75), f"{B_FRAMES} {fields}", "mpegts", rate="25")
    c.video("camcorder.mts", "interlaced AVCHD", data, count=75, fps=25)
    data = c.encode(draw(10, 720, 576), "-c:v dvvideo", "avi", rate="25", matrix=None)
    c.video("dv.avi", "DV tape, at 16:15", data, count=10, fps=25, size=(768, 576))
    data = c.encode(clip, "-c:v mpeg4 -q:v 2 -bf 2 -vtag XVID", "avi", matrix=None)
    c.video("xvid_b_frames.avi", "MPEG-4 part 2 with B-frames", data)


def add_browsers(c: Corpus) -> None:
    clip = draw()
    log = f"-passlogfile {shlex.quote(str(c.scratch / 'pass'))}"
    for name, codec in [("vp8", "libvpx"), ("vp9", "libvpx-vp9")]:
        options = f"-c:v {codec} -b:v 600k -cpu-used 4 -g 30 -auto-alt-ref 1 {log}"
        for number in (1, 2):
            data = c.encode(clip, f"{options} -pass {number}", "webm", matrix=None)
        c.video(f"{name}_two_pass.webm", "may hold hidden frames", data)
    c.video(
        "vp9_10bit.webm",
        "VP9 profile 2",
        c.encode(clip, VP9, "webm", pix_fmt="yuv420p10le"),
    )
    data = c.encode(clip, f"{X264} -profile:v baseline -live 1", "matroska", live=True)
    c.video("browser_h264.mkv", "a recorder's H.264, with no index", data)
    data = c.encode(clip, f"{X264} -bf 0 -intra-refresh 1")
    c.video("intra_refresh.mp4", "a low-latency stream with one true keyframe", data)
    data = c.encode(draw(width=322, height=242), VP8, "webm", matrix=None)
    c.video("window.webm", "a captured window", data, size=(322, 242))
    data = c.encode(clip, "-c:v libtheora -q:v 9", "ogg", matrix=None)
    c.video("theora.ogv", "Ogg Theora", data)


def add_broadcasters(c: Corpus) -> None:
    clip = draw()
    open_groups = c.encode(clip, f"{B_FRAMES}:open-gop=1", "mpegts")
    c.video("open_gop.ts", "H.264 with open groups", open_groups)
    data = c.encode(clip, f"{B_FRAMES}:open-gop=1")
    c.video("h264_open_gop.mp4", "H.264 with open groups", data)
    first = c.encode(draw(45), B_FRAMES, "mpegts")
    data = first + c.encode(draw(45, first=45), B_FRAMES, "mpegts")
    c.video("spliced.ts", "two segments whose clocks both start anew", data)
    data = first + c.encode(draw(45, 160, 120, 45), B_FRAMES, "mpegts")
    c.video("size_change.ts", "adaptive stream that drops a rung", data)
    data = c.encode(clip, f"{B_FRAMES} -output_ts_offset 95441", "mpegts")
    c.video("clock_wrap.ts", "the 33-bit clock wraps midway", data)
    mpeg2 = "-c:v mpeg2video -q:v 2 -bf 2"
    data = c.encode(draw(75), mpeg2, "mpegts", rate="25", matrix="bt601")
    c.video("mpeg2.ts", "digital television", data, count=75, fps=25)
    data = c.encode(draw(75), mpeg2, "mxf", rate="25", pix_fmt="yuv422p")
    c.video("xdcam.mxf", "MPEG-2 4:2:2 in MXF", data, count=75, fps=25)


def add_editors(c: Corpus) -> None:
    short = draw(10)
    for name, about, codec, muxer, pix_fmt in [
        ("dnxhr.mov", "DNxHR", "-c:v dnxhd -profile:v dnxhr_lb", "mov", "yuv422p"),
        ("archive.mkv", "FFV1", "-c:v ffv1", "matroska", "yuv444p"),
        ("h264_444.mp4", "a lossless screen capture", X264, "mp4", "yuv444p"),
    ]:
        data = c.encode(short, codec, muxer, rate="10", pix_fmt=pix_fmt)
        c.video(name, about, data, count=10, fps=10)
    source = "-f rawvideo -pix_fmt rgb24 -s 320x240 -framerate 10 -i pipe:0"
    data = c.mux(f"{source} -c:v qtrle -pix_fmt argb", "mov", short.tobytes())
    c.video("overlay.mov", "RGB with alpha", data, count=10, fps=10)
    bare = c.stash("bare.h264", c.encode(draw(75), B_FRAMES, "h264", rate="25"))
    data = c.mux(f"-i {bare} -c copy -avoid_negative_ts make_zero", "mp4")
    c.video("wrapped.mp4", "B-frames stamped in decode order", data, count=75, fps=25)
    whole = c.stash("whole_hevc.mp4", c.encode(draw(120), X265))
    data = c.mux(f"-ss 1.5 -i {whole} -c copy", "mp4")
    about = "lossless trim inside an open group"
    c.video("trimmed_hevc.mp4", about, data, count=75, first=45)
    for name, about, data in [
        ("playlist.mp4", "an HLS playlist", b"#EXTM3U\n#EXTINF:3,\nsegment.ts\n"),
        ("concat.mp4", "a concat list", b"ffconcat version 1.0\nfile segment.ts\n"),
    ]:
        c.add("video", name, about, data, "refuse")


def add_more_videos(c: Corpus) -> None:
    add_cameras_and_phones(c)
    add_browsers(c)
    add_broadcasters(c)
    add_editors(c)
