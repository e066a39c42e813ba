# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import asyncio
from itertools import count
from pathlib import Path

import pytest

from tests.entrypoints.launchers.harness import alive, engine_pids, make_clips, until
from vllm.entrypoints.caption.api import caption
from vllm.entrypoints.caption.job import CaptionError


def test_rows_give_results_inside_an_event_loop_too(start_server):
    make_clips("a", "bad 1")
    rows = [
        Path("clips/000.mp4"),
        {"id": 7, "path": Path("clips/000.mp4"), "start": "1:00", "prompt": "Own?"},
        {"id": "bad", "url": "clips/001.mp4"},
        {"note": "No path"},
    ]

    async def in_a_notebook():
        return list(caption(rows, server=start_server()[1], prompt="Why?", fps=1))

    results = {result.id: result for result in asyncio.run(in_a_notebook())}
    assert {id_: r.error or r.caption for id_, r in results.items()} == {
        str(rows[0].absolute()): "Why? a",
        "7": "Own? a",
        "bad": "It needs 1 bytes.",
        "row 4": "row 4: it has no path",
    }
    own = results["7"]
    assert (own.timestamps, own.settings["fps"], own.columns["id"]) == ([60], 1, 7)


def test_endless_rows_are_read_lazily_and_closing_ends_the_engine(fake_engine):
    make_clips("a")
    numbers = count()
    rows = ({"id": n, "path": "clips/000.mp4", "n": n} for n in numbers)
    results = caption(rows, model="m", questions={"q": {"template": "No. {n}"}})
    first = next(results)
    assert (first.caption, first.model) == (f"No. {first.source_id} a", "m")
    assert len(alive(engine_pids())) == 2 and next(numbers) < 200
    results.close()
    until(lambda: not alive(engine_pids()), 30)


def test_a_job_that_cannot_start_raises(fake_engine):
    with pytest.raises(CaptionError, match="there is no such model"):
        list(caption(["a.mp4"], model="missing"))
    with pytest.raises(TypeError, match="prompter"):
        caption(["a.mp4"], prompter="Why?")


def test_rows_whose_host_is_down_hold_up_no_others(start_server):
    Path("down-a").write_text("422")
    rows = [
        *(f"mock://a.test/{number}.mp4" for number in range(200)),
        "mock://b.test/b",
    ]
    results = caption(rows, server=start_server()[1])
    assert next(results).caption == "b"
    Path("down-a").unlink()
    assert [result.error for result in results] == [None] * 200


def test_the_engines_settings_are_recorded(fake_engine):
    options = {"kv_cache_dtype": "fp8", "seed": 1}
    (result,) = caption([f"{make_clips('a')}/000.mp4"], engine_options=options)
    assert result.settings["engine"] == {"kv_cache_dtype": "fp8"}
