# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""`--measure` and `--skip`, against vLLM's own server with a stand-in for the model."""

import asyncio
import json
import socket
import tempfile
from dataclasses import asdict
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from tests.entrypoints.launchers.harness import (
    events,
    free_port,
    is_listening,
    make_clips,
    read_lines,
    running,
    until,
)
from tests.entrypoints.openai.gated_server import (  # noqa: F401
    KEY,
    chat_server,
    running_chat_server,
)
from tests.multimodal.prepare import scenes
from tests.multimodal.prepare.scenes import encoded, panning
from vllm.entrypoints.caption import api
from vllm.entrypoints.launchers.nginx import find_nginx, nginx_config
from vllm.entrypoints.launchers.utils.tethered import TetheredProcess
from vllm.multimodal.prepare.measuring import measure

from .harness import OUT, caption
from .test_ray import cluster

ALL = "--skip=black,frozen,blurred,duplicate"
MAKERS = {
    "good": lambda: encoded(panning()),
    "copy": lambda: encoded(panning(), "libvpx-vp9", "webm", (360, 264)),
    "other": lambda: encoded(panning(1)),
    "black": lambda: encoded(scenes.darkened(panning(), 0)),
    "night": lambda: encoded(scenes.darkened(panning(2), 0.1)),
    "frozen": lambda: encoded(scenes.still(3)),
    "blurred": lambda: encoded(scenes.blurred(panning(4))),
    "broken": lambda: b"no video",
}


@cache
def clip(kind):
    return MAKERS[kind]()


def write(*names):
    """A name is a kind, and may end in a digit for so many megabytes of padding."""
    Path("clips").mkdir(exist_ok=True)
    for name in names:
        data = clip(kind := name.rstrip("0123456789"))
        # The server would decode the same bytes only once.
        size = 8 + (int(name[len(kind) :] or 0) << 20)
        box = size.to_bytes(4) + b"free" + bytes(size - 8)
        Path(f"clips/{name}.mp4").write_bytes(data + box * (name != kind))


def name_of(id_):
    return id_ and Path(id_).name.replace(".mp4", "")


def lines():
    return {name_of(line["id"]): line for line in read_lines()}


def fates():
    """For each line: "caption", "failed", the reason, or its original's name."""
    return {
        name: name_of(line.get("duplicate_of"))
        or line.get("skipped")
        or ("failed" if "error" in line else "caption")
        for name, line in lines().items()
    }


async def soon(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)


@pytest.fixture
def model(chat_server):  # noqa: F811
    return chat_server


@pytest.fixture
def run(model):
    where = f"--server={model.url}", f"--api-key={KEY}"
    return lambda *options: caption("clips", *where, *options)


def test_every_line_has_facts_and_measures_are_asked_for(run):
    write("copy")
    assert run() == 0
    facts = {"width": 360, "height": 264, "fps": 4, "codec": "vp9", "has_audio": False}
    assert lines()["copy"]["facts"] == facts
    write("black")
    assert run("--measure") == 0
    black = lines()["black"]
    measures = {"brightness", "highlight", "sharpness", "motion", "change", "phash"}
    assert black["facts"].keys() == facts.keys() | measures
    assert black["facts"]["brightness"] < 2
    assert black["caption"] and "fingerprint" not in black


@pytest.mark.parametrize("options", [(), ("--send-paths",)])
def test_worthless_pieces_get_a_line_and_no_model_time(run, model, capsys, options):
    write("good", "copy", "black", "night", "frozen", "blurred", "other")
    assert run(ALL, "--export=t.csv", *options) == 0
    found = fates()
    assert (found.pop("good"), found.pop("copy")) in [
        ("caption", "good"),
        ("copy", "caption"),
    ]
    kept = {"night": "caption", "other": "caption"}
    assert found == kept | {name: name for name in ("black", "frozen", "blurred")}
    assert (model.asked, model.decodes) == (3, 7)
    assert "3 captioned, 4 skipped" in capsys.readouterr().err
    black = lines()["black"]
    assert black["error"].startswith("Skipped as black: its highlight of")
    assert (black["duration"], len(black["timestamps"])) == (2, 8)
    assert "fingerprint" not in Path("t.csv").read_text()

    before = OUT.read_bytes()
    assert run(ALL, "--retry-failed") == run() == 0
    assert (OUT.read_bytes(), model.decodes) == (before, 7)


def test_a_lower_threshold_redoes_what_it_lets_through(run, model):
    write("night", "black")
    assert run("--skip=black=60") == 0
    assert fates() == {"night": "black", "black": "black"}
    assert run("--skip", "frozen", "--skip", "black") == 0
    assert (fates(), model.decodes) == ({"night": "caption", "black": "black"}, 3)


def test_an_earlier_run_holds_the_original_until_its_file_changes(run, model):
    write("good")
    assert run(ALL) == 0
    write("copy", "good2")
    assert run(ALL) == 0
    assert fates() == {"good": "caption", "copy": "good", "good2": "good"}
    assert (model.asked, model.decodes) == (1, 3)

    Path("clips/good.mp4").write_bytes(clip("other"))
    assert run() == 0
    assert set(fates().values()) == {"caption"}


def test_a_duplicate_takes_the_place_of_an_original_that_fails(run, model):
    async def fail_twice(number):
        await soon(lambda: model.decodes >= 5)
        return "A caption." * (number > 2)

    model.answer = fail_twice
    write(*(f"good{n}" for n in range(5)))
    assert run(ALL, "--max-inflight=5") == 1
    (heir,) = (name for name, fate in fates().items() if fate == "caption")
    assert sorted(fates().values()) == ["caption", "failed", "failed", heir, heir]
    assert model.asked == 3 and model.decodes <= 7


def test_a_duplicate_that_waits_leaves_its_place_to_others(run, model):
    async def first_ends_last(number):
        await soon(lambda: model.asked >= 2)
        return "A caption."

    model.answer = first_ends_last
    write("good1", "good2", "good3", "other")
    assert run(ALL, "--max-inflight=2") == 0
    assert (list(fates().values()).count("caption"), model.asked) == (2, 2)


def test_a_piece_is_judged_once_for_all_its_questions(run, model):
    write("good1", "good2", "black", "broken")
    Path("q.json").write_text(json.dumps({"a": "What?", "b": "Where?"}))
    assert run(ALL, "--questions=q.json", "--max-inflight=1") == 1
    fate = {"good1": "caption", "black": "black", "broken": "failed"}
    expected = {f"{name}#q={q}": fate[name] for name in fate for q in "ab"}
    assert fates() == expected | {f"good2#q={q}": f"good1#q={q}" for q in "ab"}
    assert model.asked == 2

    Path("q.json").write_text(json.dumps({"a": "What?", "c": "Who?"}))
    assert run(ALL, "--questions=q.json") == 1
    assert (fates()["good1#q=c"], fates()["good2#q=c"]) == ("caption", "good1#q=c")


def test_windows_of_a_still_camera_differ_by_a_speck(run):
    there = range(100, 260, 20)
    walks = [there, there[::-1], [None] * 7 + [100], there]
    Path("clips").mkdir()
    frames = np.concatenate([scenes.with_thing(walk) for walk in walks])
    Path("clips/yard.mp4").write_bytes(encoded(frames))
    assert run(ALL, "--window=2", "--send-paths", "--max-inflight=1") == 0
    first, *_, last = found = sorted(read_lines(), key=lambda line: line["start"])
    assert [line.get("skipped") for line in found] == [None, None, None, "duplicate"]
    assert last["duplicate_of"] == first["id"]


def test_a_row_is_skipped_only_for_all_its_cameras(model):
    write("good", "copy", "other", "black", "frozen")
    rows = ["good,black", "copy,black", "good,other", "black,frozen"]
    cells = [",".join(f"clips/{n}.mp4" for n in row.split(",")) for row in rows]
    table = "".join(f"{number},{row}\n" for number, row in enumerate(cells))
    Path("rows.csv").write_text(f"id,front,rear\n{table}")
    options = f"--server={model.url}", f"--api-key={KEY}", "--max-inflight=1"
    assert caption("rows.csv", "--path-column=front,rear", ALL, *options) == 0
    assert fates() == {"0": "caption", "1": "0", "2": "caption", "3": "black"}


def test_from_python(model):
    write("good", "copy", "black", "frozen")
    rows = [f"clips/{name}.mp4" for name in ("good", "copy", "black", "frozen")]
    skip = {"black": 12, "duplicate": None}
    records = list(api.caption(rows, server=model.url, api_key=KEY, skip=skip))
    assert sorted(r.skipped or "" for r in records) == ["", "", "black", "duplicate"]
    with pytest.raises(ValueError, match="'dark' is none of black, frozen"):
        api.caption(rows, skip=["dark"])
    with pytest.raises(ValueError, match="Only videos"):
        api.caption(rows, measure=True, media="image")


@pytest.mark.skipif(not find_nginx(), reason="It needs nginx")
def test_replicas_behind_nginx_share_the_originals(model):
    write("black", *(f"good{n}" for n in range(4)))
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.create_server(f"{folder}/a", family=socket.AF_UNIX) as first,
        socket.create_server(f"{folder}/b", family=socket.AF_UNIX) as second,
        model.listening(first),
        model.listening(second),
    ):
        a, b, pid, config = (Path(folder, name) for name in ("a", "b", "pid", "conf"))
        address = f"127.0.0.1:{(port := free_port())}"
        config.write_text(nginx_config(address, [a, b], pid, a, b))
        nginx = TetheredProcess([find_nginx(), "-c", str(config), "-e", "stderr"])
        try:
            until(lambda: is_listening(port))
            assert caption("clips", ALL, f"--server={address}", f"--api-key={KEY}") == 0
        finally:
            nginx.stop()
    assert (model.asked, model.decodes) == (1, 5)


def told(text, seed):
    """A clip for the stand-in engine, with the measures that it is to tell."""
    return f"{text}\n{json.dumps(asdict(measure(panning(seed))))}"


def assert_one_of_each_is_captioned(engines):
    found = read_lines()
    originals = {
        line["id"]: line["facts"]["phash"] for line in found if "caption" in line
    }
    assert len(originals) == len(events("passed")) == 3
    for line in found:
        assert originals[line.get("duplicate_of", line["id"])] == line["facts"]["phash"]
    assert len({event["pid"] for event in events("gated")}) == engines


def test_with_an_engine_of_its_own_that_dies_under_an_original(fake_engine):
    make_clips(told("crash", 0), *(told("quick", n % 3) for n in range(6)))
    assert caption("clips", ALL, "--max-inflight=1") == 0
    assert "caption" in lines()["000"]
    assert_one_of_each_is_captioned(2)


def test_the_engines_of_a_ray_cluster_share_the_originals(
    server, monkeypatch, tmp_path
):
    make_clips(told("quick", 0))
    assert caption("clips", ALL, server) == 0
    clips = [told("held", n) for n in (1, 2)]
    Path("clips/000.mp4").rename("first")
    make_clips("", *clips * 6, *[told("quick", 0)] * 2)
    Path("first").rename("clips/000.mp4")
    with cluster(monkeypatch, tmp_path) as (address, _):
        options = "--ray", address, "--model=fake/model", "--max-inflight=2"
        with running("caption", "clips", "-o", OUT, ALL, *options) as driver:
            until(lambda: len({event["pid"] for event in events("gated")}) == 3, 240)
            Path("go").touch()
            assert driver.wait(240) == 0
    assert len(read_lines()) == 15
    assert_one_of_each_is_captioned(3)


@pytest.mark.parametrize(
    ("option", "message"),
    [("--measure", "cannot measure videos"), (ALL, "--skip needs a WebSocket")],
)
def test_a_server_that_cannot_measure_ends_the_run(server, capsys, option, message):
    Path("old").touch()
    assert caption(make_clips("quick"), server, option) == 2
    assert message in capsys.readouterr().err
    assert not read_lines()


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("dark", "'dark' is none of black, frozen, blurred, duplicate"),
        ("black=", "black takes a number from 0 to 255, not ''"),
        ("frozen=nan", "frozen takes a number from 0 to 255"),
        ("blurred=40", "blurred takes a number from 0 to 1"),
    ],
)
def test_a_mistaken_reason_is_named(capsys, option, message):
    with pytest.raises(SystemExit):
        caption("clips", "--skip", option)
    assert message in capsys.readouterr().err


def test_a_summary_is_not_screened_and_leaves_out_what_was_skipped(run):
    write("good", "black")
    for _ in range(2):
        assert run(ALL, "--summarize") == 0
        assert fates() == {
            "good": "caption",
            "good#summary": "caption",
            "black": "black",
        }
