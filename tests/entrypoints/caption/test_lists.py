# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Cells that hold lists, as the programs that write CSV files spell them."""

import json

import numpy as np
import pytest

from vllm.entrypoints.caption.inputs.lists import has_lists, list_in

TEXTS = ["a b.mp4", "it's", 'a "b", c', "C:\\x", "] [", "nan", "é' 'array("]


def objects(*items):
    array = np.empty(len(items), object)
    array[:] = items
    return array


@pytest.mark.parametrize("spell", [json.dumps, str, lambda x: str(np.array(x, object))])
@pytest.mark.parametrize(
    "value",
    [
        TEXTS,
        TEXTS * 9,
        ["a", "b"],
        [["0:01", "0:02"], ["0:03", "1:00"]],
        [[0, 1.5]],
        [],
    ],
)
def test_a_list_comes_back_as_it_was(spell, value):
    assert list_in(spell(value)) == value


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (str(np.array([[0.0, 5], [5, np.nan]])), [[0, 5], [5, None]]),
        # As pandas saves the lists that it has read from Parquet.
        (str(objects(objects("1", "2"), objects("3", "4"))), [["1", "2"], ["3", "4"]]),
        (str(objects(np.array([1.0, 2]), np.array([3.0, 4]))), [[1, 2], [3, 4]]),
        ("[np.float64(0.5), np.float64(2.0)]", [0.5, 2]),
        (" ('a', 'b') ", ("a", "b")),
        ("{'front': 'a'}", {"front": "a"}),
        ("[a (1).mp4, s3://b/c.mp4]", ["a (1).mp4", "s3://b/c.mp4"]),
        ("[[0:00:01, 0:00:02]]", [["0:00:01", "0:00:02"]]),
        ("{a.mp4,b.mp4}", ["a.mp4", "b.mp4"]),
    ],
)
def test_other_spellings(text, value):
    assert list_in(text) == value


@pytest.mark.parametrize(
    "text", ["['a', 'b]", "{'a', 'b'}", "[open('x', 'w')]", "[" * 9999 + "]" * 9998]
)
def test_what_is_no_list_is_refused(text):
    with pytest.raises(ValueError, match="cannot be read as a list"):
        list_in(text)


def test_brackets_within_a_name_make_no_list():
    assert not has_lists(["[Group] Title [1080p].mp4", "a (1)", None, 5])
    assert has_lists(["a", "['b']"]) and has_lists([None, ["b"]])
