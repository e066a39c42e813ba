# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Which pieces are worthless, and which repeat another."""

import asyncio
from functools import cache

import pytest

from tests.multimodal.prepare.scenes import panning, with_thing
from vllm.entrypoints.caption.job.skips import DEFAULTS, Piece, Skips
from vllm.entrypoints.caption.skipping.originals import OriginalStore
from vllm.multimodal.prepare.measuring import measure


@cache
def fingerprint(seed):
    return measure(panning(seed)).fingerprint


def piece(id_, *seeds, duration=2):
    return Piece(id_, duration, " ".join(map(fingerprint, seeds)))


@pytest.fixture
def store():
    return OriginalStore(DEFAULTS["duplicate"])


def test_reasons_may_be_text_a_list_or_a_mapping():
    expected = Skips({"black": 10, "frozen": 6})
    assert Skips.of("frozen=6, black") == Skips.of(["black", "frozen=6"]) == expected
    assert Skips.of({"frozen": 6, "black": None}) == expected


def test_a_piece_is_worthless_only_if_all_its_cameras_are():
    skips = Skips.of("blurred,frozen,black")
    good = {"highlight": 200, "change": None, "sharpness": 0.8}
    black, soft = (
        {"highlight": 0, "change": 0, "sharpness": 0},
        good | {"sharpness": 0.2},
    )
    assert skips.worthless([good]) is skips.worthless([black, good]) is None
    assert skips.worthless([black, soft])["skipped"] == "black"
    error = "Skipped as blurred: its sharpness of 0.2 is below 0.35"
    assert skips.worthless([soft]) == {"skipped": "blurred", "error": error}
    assert Skips.of("black=0").worthless([black]) is None


@pytest.mark.asyncio
async def test_a_duplicate_has_the_same_length_and_cameras(store):
    store.add([piece("\udcff", 0), piece("both", 0, 1), Piece("odd", 2, "1:x")])
    assert await store.claim(piece("b", 0, duration=2.1)) == ("\udcff", 0)
    assert await store.claim(piece("c", 0, 1)) == ("both", 0)
    for other in (piece("d", 1), piece("e", 0, duration=3), piece("f", 0, 2)):
        assert await store.claim(other) is None
    assert await store.claim(piece("\udcff", 0)) is None


@pytest.mark.asyncio
@pytest.mark.parametrize("is_captioned", [True, False])
async def test_an_original_counts_once_it_has_a_caption(store, is_captioned):
    assert await store.claim(piece("a", 0)) is None
    assert await store.claim(piece("b", 0)) == ("a", 0)
    waiting = asyncio.create_task(store.is_captioned("a"))
    await store.settle("b", False)
    await asyncio.sleep(0)
    assert not waiting.done()
    await store.settle("a", is_captioned)
    assert await waiting is is_captioned
    assert await store.claim(piece("b", 0)) == (("a", 0) if is_captioned else None)


@pytest.mark.asyncio
async def test_a_copy_is_found_among_many_windows_of_one_camera(store):
    places = [(x, y) for x in range(10, 470, 60) for y in range(10, 340, 70)]
    texts = [measure(with_thing([x], y)[:2]).fingerprint for x, y in places]
    for number, text in enumerate(texts):
        assert await store.claim(Piece(str(number), 2, text)) is None
    for number, text in enumerate(texts):
        assert await store.claim(Piece("copy", 2, text)) == (str(number), 0)
