# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""`--transcribe`, with stand-ins for both models."""

import json
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.entrypoints.launchers.harness import (
    alive,
    engine_pids,
    events,
    pretend_gpus,
    read_lines,
    running,
)
from vllm.entrypoints.caption import api

from ..spoken import RATE, WORDS, film, music, record, talk
from ..web import site  # noqa: F401
from .harness import OUT, caption
from .listener import chat, speech  # noqa: F401


@pytest.fixture
def both(chat, speech):  # noqa: F811
    return f"--server={chat.url}", "--send-paths", f"--transcribe-server={speech.url}"


@pytest.fixture
def ears(speech):  # noqa: F811
    return speech


@pytest.fixture
def eyes(chat):  # noqa: F811
    return chat


def words_of(lines):
    lines = sorted(lines, key=lambda line: line.get("start", 0))
    return " ".join(p["text"] for line in lines for p in line["transcript"]).split()


def by_name(lines):
    return {Path(line["path"]).stem: line for line in lines}


def test_windows_have_each_word_once_also_after_a_resume(both, ears):
    samples, times = talk()
    job = film("a.mp4", samples), "--window=1.7", *both
    assert caption(*job) == 0
    assert words_of(lines := read_lines()) == WORDS
    for passage in (passage for line in lines for passage in line["transcript"]):
        own = [times[WORDS.index(word)] for word in passage["text"].split()]
        found = passage["start"], passage["end"]
        assert found == pytest.approx((own[0][0], own[-1][1]), abs=0.25)
    assert {(line["caption"], line["speech_model"]) for line in lines} == {
        ("A scene.", "ears")
    }

    OUT.write_text("".join(OUT.read_text().splitlines(True)[::2]))
    ears.asked.clear()
    assert caption(*job) == 0
    assert words_of(read_lines()) == WORDS
    assert len(ears.asked) <= 1 + len(lines) // 2


def test_shots_and_listed_ranges_have_each_word_once(both):
    samples, times = talk(WORDS[:8])
    cuts = [round(sum(times[n]) / 2, 1) for n in (2, 5)]
    shots = f"testsrc=size=64x48:rate=10,negate=enable='between(t,{cuts[0]},{cuts[1]})'"
    record("a.mp4", samples, pictures=shots)
    assert caption("a.mp4", "--split=shots", *both) == 0
    assert len(read_lines()) == 3 and words_of(read_lines()) == WORDS[:8]

    OUT.unlink()
    for start, end in [("", cuts[0]), cuts, (cuts[1], "")]:
        Path("m.csv").write_text(f"path,start,end\na.mp4,{start},{end}")
        assert caption("m.csv", *both) == 0
    assert len(read_lines()) == 3 and words_of(read_lines()) == WORDS[:8]


def test_questions_share_one_transcript_and_cells_stay_text(both, ears, eyes):
    film("a.mp4", talk(WORDS[:2])[0])
    Path("m.csv").write_text("path,title,transcript\na.mp4,{transcript} {0} },old")
    template = '{title}: "{transcript}" {{transcript}} {"a": 1}'
    Path("q.json").write_text(json.dumps({"a": {"template": template}, "b": "Who?"}))
    for _ in range(2):
        assert caption("m.csv", "--questions=q.json", *both) == 0
    expected = ['{transcript} {0} }: "sixteen captain" {transcript} {"a": 1}', "Who?"]
    assert [request["text"] for request in eyes.asked] == expected
    assert [line["prompt"] for line in read_lines()] == expected
    assert [words_of([line]) for line in read_lines()] == [WORDS[:2]] * 2
    assert sum(bool(request["words"]) for request in ears.asked) == 1


def test_the_first_of_several_cameras_is_heard(server, both):
    film("a.mp4", talk(WORDS[:2])[0])
    film("b.mp4", talk(WORDS[2:4])[0])
    Path("m.csv").write_text("front,rear\na.mp4,b.mp4")
    job = "m.csv", "--path-column=front,rear", "--summarize", server, *both[1:]
    assert caption(*job) == 0
    before = OUT.read_text()
    assert caption(*job) == 0 and OUT.read_text() == before
    line, summary = read_lines()
    assert words_of([line]) == WORDS[:2] and summary["summarizes"] == 1


def test_without_a_speech_model_the_field_is_a_column(eyes):
    Path("a.mp4").touch()
    Path("m.csv").write_text("path,transcript\na.mp4,old")
    options = f"--server={eyes.url}", "--prompt-template={{x}} {transcript}"
    assert caption("m.csv", *options) == 0
    assert eyes.asked[0]["text"] == "{x} old"


def test_an_output_holds_one_speech_model_and_one_template(both, ears, capsys):
    job = film("a.mp4", talk(WORDS[:2])[0]), "--prompt-template=Said: {transcript}"
    assert caption(*job, *both) == 0
    before = OUT.read_text()
    assert caption(job[0], "--prompt-template=Heard: {transcript}", *both) == 2
    assert "not 'Heard: sixteen captain'" in capsys.readouterr().err
    assert caption(job[0], *both[:2]) == 2
    assert "--transcribe with ears, not no model" in capsys.readouterr().err
    ears.model = "other"
    assert caption(*job, *both) == 2
    assert OUT.read_text() == before


def test_nothing_is_made_up_where_nobody_speaks(both, eyes):
    Path("in").mkdir()
    film("in/mute.mp4", np.zeros(RATE), "-an")
    film("in/silent.mp4", np.zeros(3 * RATE))
    film("in/music.mp4", music(5))
    Image.new("RGB", (8, 8)).save("in/photo.png")
    options = "--media=video,image", "--prompt-template=Said: <{transcript}>"
    assert caption("in", *options, *both) == 0
    assert [line["transcript"] for line in read_lines()] == [[]] * 4
    assert {request["text"] for request in eyes.asked} == {"Said: <>"}


def test_remarks_are_dropped_and_a_loop_is_asked_again(both, ears):
    film("a.mp4", talk(WORDS[:3], gaps=[4])[0])

    def answer(request):
        if request["words"] == [WORDS[0]]:
            return " [BLANK_AUDIO] ♪"
        is_looping = request["words"] == [WORDS[1]] and float(request["temperature"])
        return " ".join(request["words"] * (99 if is_looping else 1))

    ears.answer = answer
    assert caption("a.mp4", *both) == 0
    assert words_of(read_lines()) == WORDS[1:3]


def test_a_transcript_that_fails_fails_its_own_row(both, ears, eyes):
    Path("in").mkdir()
    for name, word in zip(("good", "refused", "broken"), WORDS):
        film(f"in/{name}.mp4", talk([word])[0])
    Path("in/text.mp4").write_text("Not a video.")
    faults, usual = {WORDS[1]: 400, WORDS[2]: 500}, ears.answer
    ears.answer = lambda r: faults.get("".join(r["words"])) or usual(r)
    job = "in", "--prompt-template=Said: {transcript}", *both
    assert caption(*job) == 1
    lines = by_name(read_lines())
    assert words_of([lines["good"]]) == WORDS[:1] and len(eyes.asked) == 1
    assert lines["refused"]["error"] == "Cannot transcribe it: The stand-in says no."
    assert "The server failed: The stand-in says no." in lines["broken"]["error"]
    assert "Cannot read its sound" in lines["text"]["error"]

    faults.clear()
    assert caption(*job) == 1 and len(eyes.asked) == 1
    assert caption(*job, "--retry-failed") == 1
    assert [n for n, line in by_name(read_lines()).items() if "error" in line] == [
        "text"
    ]


def test_a_speech_server_that_is_down_is_waited_for(both, ears):
    usual, outages = ears.answer, []

    def answer(request):
        if not request["words"] or outages:
            return usual(request)
        outages.append(threading.Timer(2, setattr, [ears, "is_down", False]))
        ears.is_down = True
        outages[0].start()
        return 500

    ears.answer = answer
    assert caption(film("a.mp4", talk(WORDS[:2])[0]), *both) == 0
    assert outages and words_of(read_lines()) == WORDS[:2]


def test_a_recordings_host_that_is_down_is_waited_for(both, site, monkeypatch):  # noqa: F811
    monkeypatch.setenv("VLLM_MEDIA_FETCH_MAX_RETRIES", "1")
    film("a.mp4", talk(WORDS[:2])[0])
    site.failures = 3
    assert caption(f"{site.url}/a.mp4", *both) == 0
    assert words_of(read_lines()) == WORDS[:2] and not site.failures
    assert caption(f"{site.url}/gone.mp4", *both) == 1
    assert "404" in read_lines()[-1]["error"]


def test_a_mistake_in_the_job_fails_no_row(both, ears, eyes, capsys):
    film("a.mp4", talk(WORDS[:1])[0])
    ears.answer = lambda request: 400 if request["language"] == b"xx" else "Hi."
    assert caption("a.mp4", *both, "--transcribe-language=xx") == 2
    assert "ears cannot transcribe: The stand-in says no." in capsys.readouterr().err
    assert caption("a.mp4", *both[:2], f"--transcribe-server={eyes.url}") == 2
    assert "eyes cannot transcribe" in capsys.readouterr().err
    ears.key = "secret"
    assert caption("a.mp4", *both, "--api-key=secret") == 2
    assert "needs the right --transcribe-api-key" in capsys.readouterr().err
    assert not read_lines()
    right = "--transcribe-api-key=secret", "--transcribe-language=de"
    assert caption("a.mp4", *both, *right) == 0
    assert read_lines()[0]["settings"]["language"] == "de"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--transcribe-options={}", "--transcribe-api-key=k"], "needs --transcribe-s"),
        (['--transcribe-options={"dtype": "half"}'], "that --transcribe starts"),
        (["--transcribe=m", "--media=image"], "Photos have no speech"),
        (["--summary-prompt=Why?"], "needs --summarize"),
        (["--transcribe-language=en"], "needs a model that transcribes"),
    ],
)
def test_options_that_would_do_nothing_are_refused(options, message, eyes, capsys):
    Path("a.mp4").touch()
    assert caption("a.mp4", f"--server={eyes.url}", *options) == 2
    assert message in capsys.readouterr().err


def test_a_model_that_only_transcribes_writes_the_caption(ears, capsys):
    Path("in").mkdir()
    samples, times = talk(WORDS[:2], gaps=[4])
    record("in/talk.flac", samples)
    record("in/silent.wav", np.zeros(RATE))
    job = "in", "--media=audio", f"--server={ears.url}"
    assert caption(*job, "--prompt=Who speaks?") == 2
    assert "only transcribes" in capsys.readouterr().err
    for _ in range(2):
        assert caption(*job, "--export=out.vtt") == 0
    lines = by_name(read_lines())
    assert (lines["talk"]["caption"], lines["silent"]["caption"]) == (
        "sixteen captain",
        "",
    )
    assert lines["talk"]["duration"] == pytest.approx(len(samples) / RATE, abs=0.01)
    assert len(read_lines()) == 2
    *_, cue, text = Path("out.vtt").read_text().splitlines()
    assert float(cue[6:12]) == pytest.approx(times[1][0], abs=0.2) and text == "captain"


def test_the_command_starts_both_engines_on_one_card(monkeypatch):
    pretend_gpus(monkeypatch, 1)
    Path("whisper").mkdir()
    film("a.mp4", talk(WORDS[:2])[0])
    with running("caption", "a.mp4", "-o", OUT, "--transcribe=whisper") as process:
        assert process.wait() == 0
    assert words_of(read_lines()) == ["Some", "words."]
    first, second = (start["options"] for start in events("options"))
    assert first["model"] == "whisper" and Path(f"{OUT}.speech.log").exists()
    shares = first["gpu_memory_utilization"], second["gpu_memory_utilization"]
    assert shares == (0.12, 0.8)
    assert not alive(engine_pids())


def test_from_python(ears, eyes):
    shutil.copy(film("a.mp4", talk(WORDS[:6])[0]), "b.mp4")
    records = api.caption(
        ["a.mp4", "b.mp4"],
        questions={"what": {"template": "Said: {transcript}"}},
        window=3,
        server=eyes.url,
        transcribe_server=ears.url,
        summarize=True,
    )
    *pieces, one, other = records
    assert one.summarizes == other.summarizes == len(pieces) / 2
    pieces.sort(key=lambda piece: (piece.path, piece.start))
    assert [w for p in pieces for w in p.prompt.split()[1:]] == WORDS[:6] * 2
    assert all(word in eyes.asked[-1]["text"] for word in WORDS[:6])
