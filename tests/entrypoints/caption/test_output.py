# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project


from vllm.entrypoints.caption.job.record import Record
from vllm.entrypoints.caption.outputs.jsonl import Output

from .samples import OUT, VERSION_1


def test_version_1_is_read_and_written():
    lines = VERSION_1.read_bytes().splitlines(keepends=True)
    first, failed, own_prompt, not_utf8 = map(Record.from_line, lines)
    assert (first.id, first.caption) == ("/clips/a.mp4", "A café.\u2028At night.")
    assert (first.timestamps, first.decoder) == ([0.0, 1.72], "pyav")
    assert (first.prompt_tokens, first.completion_tokens) == (351, 9)
    assert failed.caption is None and failed.error.endswith("it is empty.")
    assert (own_prompt.id, own_prompt.prompt_source) == ("007", "manifest")
    assert not_utf8.path == "file:///clips/caf%E9.mp4"
    assert [Record.from_line(line).to_line() for line in lines] == lines


def test_a_line_cut_at_any_byte_is_dropped_or_ended():
    first, _, _, last = VERSION_1.read_bytes().splitlines(keepends=True)
    for tail in [*(first[:end] for end in range(len(first))), b"\0\0", b'{"fo\0\0']:
        OUT.write_bytes(last + tail)
        output = Output(OUT)
        count = len(list(output.records()))
        output.mend()
        output.close()
        is_whole = tail == first[:-1]
        assert (OUT.read_bytes(), count) == (last + first * is_whole, 1 + is_whole)
