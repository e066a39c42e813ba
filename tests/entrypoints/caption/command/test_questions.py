# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import json
from pathlib import Path

from tests.entrypoints.launchers.harness import events, make_clips, numbered, read_lines

from .harness import OUT, caption, captioned

QUESTIONS = """
summary: Sum it up.
people:
  prompt: Anyone?
  schema: {enum: [yes, no], readOnly: true}
  max_tokens: 99
"""


def write(name, text, encoding="utf-8"):
    Path(name).write_text(text, encoding)
    return name


def test_each_question_is_a_line_and_a_new_one_is_asked_alone(server, capsys):
    make_clips("slow 0", "slow 1")
    write("m.csv", "id,path,prompt\na,clips/000.mp4,Own\nb,clips/001.mp4,")
    run = ("m.csv", server, "--questions", write("q.yaml", QUESTIONS))
    assert caption(*run) == 0
    lines = {line["id"]: line for line in read_lines()}
    assert sorted(lines) == ["a#q=people", "a#q=summary", "b#q=people", "b#q=summary"]
    summary, people = lines["a#q=summary"], lines["b#q=people"]
    assert (summary["caption"], summary["labels"]) == ("Sum it up. slow 0", None)
    assert (people["source_id"], people["question"]) == ("b", "people")
    assert (people["labels"], people["settings"]["max_tokens"]) == (
        {"clip": "slow 1"},
        99,
    )
    schema = events("clip")[-1]["body"]["response_format"]["json_schema"]["schema"]
    assert schema == {"enum": ["yes", "no"], "readOnly": True}
    # A connection for each clip, and so one API process.
    assert len({(e["about"], *e["port"]) for e in events("port")}) == 2

    write("q.yaml", "summary: Sum it up.\nname: {template: 'Is it {id}?'}")
    assert caption(*run) == 0
    assert captioned()[:2] == ["Is it a? slow 0", "Is it b? slow 1"]
    assert len(events("clip")) == len(read_lines()) == 6
    for changed, message in [
        (QUESTIONS.replace("Anyone", "Who"), "the prompt 'Anyone?', not 'Who?'"),
        (QUESTIONS.replace("no]", "maybe]"), "another schema for people"),
    ]:
        write("q.yaml", changed)
        assert caption(*run) == 2
        assert message in capsys.readouterr().err

    assert caption(OUT.rename("old.jsonl"), server, "--prompt=New?") == 0
    assert sorted(line["id"] for line in read_lines()) == ["a", "b"]


def test_a_clips_questions_go_to_one_engine_that_has_room_for_them(fake_engine):
    listed = [{"name": name, "prompt": name} for name in "abc"]
    questions = write("q.json", json.dumps(listed, indent="\t"), "utf-8-sig")
    make_clips(*numbered("slow", 4))
    assert caption("clips", "--questions", questions, "-dp", "2") == 0
    ranks = sorted({(e["rank"], e["about"]) for e in events("rank")})
    assert [rank for rank, _ in ranks] == ["0", "0", "1", "1"]
    assert events("options")[0]["options"]["mm_processor_cache_gb"] > 0


def test_a_template_is_filled_in_once_and_leaves_other_braces(server, capsys):
    make_clips("a", "b")
    rows = [
        {"path": "clips/000.mp4", "Title": "{n} \\1", "n": 3},
        {"path": "clips/001.mp4", "Title": None, "n": 4},
    ]
    manifest = write("m.jsonl", "\n".join(map(json.dumps, rows)))
    template = '--prompt-template={title}, {n}, {{n}}, {"a": {"b": 1}}'
    for _ in range(2):
        assert caption(manifest, server, template, "--keep-columns=n") == 1
    failed, done = read_lines()
    assert failed["error"] == "Its row has no value for {title}"
    assert done["caption"] == '{n} \\1, 3, {n}, {"a": {"b": 1}} a'
    assert (done["prompt_source"], done["columns"]) == ("template", {"n": 3})
    assert caption(manifest, server, "--prompt-template={heading}") == 2
    assert "has a column 'heading'" in capsys.readouterr().err


def test_settings_reach_the_server_and_the_output(server, capsys):
    prompt = f"--prompt-file={write('p.txt', 'Café {x}' + chr(13) + chr(10), 'utf-16')}"
    extra = '--extra-body={"media_io_kwargs": {"video": {"backend": "pyav"}}}'
    run = (make_clips("a"), server, prompt, "--num-frames=6", "--temperature=.5", extra)
    assert caption(*run, "--system-prompt=Be brief.") == 0
    assert events("system")[0]["system"] == [{"role": "system", "content": "Be brief."}]
    body, (line,) = events("clip")[0]["body"], read_lines()
    frames = dict.fromkeys(("num_frames", "min_frames", "max_frames"), 6)
    assert body["media_io_kwargs"] == {"video": frames | {"backend": "pyav"}}
    assert (line["caption"], line["system_prompt"]) == ("Café {x} a", "Be brief.")
    assert body["temperature"] == line["settings"]["temperature"] == 0.5
    assert line["settings"]["num_frames"] == 6
    assert caption(*run) == 2
    assert "another system prompt" in capsys.readouterr().err
