# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Pieces are given out while their recording's cuts are still being found."""

import threading
from contextlib import closing
from itertools import islice

import av
import numpy as np
import pytest

from vllm.entrypoints.caption.job.clip import Clip
from vllm.entrypoints.caption.pieces.shot_finder import ShotFinder, decoders_within
from vllm.entrypoints.caption.pieces.splitter import Splitter
from vllm.entrypoints.caption.pieces.splitting import ShotSplitting


@pytest.fixture
def clip(tmp_path):
    (file := tmp_path / "a.mp4").write_text("Its cuts are scripted")
    return Clip("a", str(file))


def splitter(notes=None):
    return closing(Splitter(ShotSplitting(1, 10), ("video",), notes, None))


def ranges(pieces):
    return [piece.fault or (piece.start, piece.end) for piece in pieces]


def test_sure_pieces_come_early_and_stand_in_a_later_run(clip, monkeypatch, tmp_path):
    go = threading.Event()

    def interrupted(*_):
        yield 40.0, [3.0, 3.5, 18.0, 18.2], False
        assert go.wait(60)
        raise ValueError("it broke")

    monkeypatch.setattr(ShotFinder, "find", interrupted)
    early = [(0, 3), (3, 10.5), (10.5, 18)]
    with splitter(tmp_path / "notes") as stage:
        pieces = stage.pieces([clip])
        assert ranges(islice(pieces, 3)) == early
        go.set()
        assert ranges(pieces) == ["Cannot split it: it broke"]

    # Another decoder sees the first cuts elsewhere.
    found = [(40.0, [3.04], False), (40.0, [3.04, 18.04, 25.0], True)]
    monkeypatch.setattr(ShotFinder, "find", lambda *_: iter(found))
    for _ in range(2):
        with splitter(tmp_path / "notes") as stage:
            pieces = list(stage.pieces([clip]))
        assert ranges(pieces) == [*early, (18, 25), (25, 32.5), (32.5, 40)]
        assert [pieces[0].id, pieces[-1].id] == ["a#t=0,3", "a#t=32.5,40"]
        found = []


def test_a_long_recording_tells_its_cuts_on_the_way(tmp_path):
    shots = np.random.default_rng(0).integers(0, 256, (9, 3, 4, 3), "u1")
    with av.open(path := str(tmp_path / "long.mp4"), "w") as file:
        stream = file.add_stream("libx264", 25, {"preset": "ultrafast"})
        stream.width, stream.height = 64, 48
        for shot in shots.repeat(16, 1).repeat(16, 2):
            frame = av.VideoFrame.from_ndarray(shot).reformat(format="yuv420p")
            for _ in range(600):
                frame.pts = None
                file.mux(stream.encode(frame))
        file.mux(stream.encode())
    with closing(ShotFinder((), {}, 0)) as finder:
        (_, first, are_all), last = finder.find(Clip("", path))
    cuts = [24.0 * number for number in range(1, 9)]
    assert last == (216, pytest.approx(cuts), True)
    assert not are_all and first and first == last[1][: len(first)] != last[1]


@pytest.mark.parametrize(("gigabytes", "count"), [(16, 0), (24, 0), (48, 5), (80, 9)])
def test_a_finder_takes_half_of_what_an_engine_leaves(gigabytes, count):
    assert decoders_within(int(0.08 * (gigabytes << 30))) == count
