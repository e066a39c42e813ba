# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A program written against the last release still finds what it imports."""

import inspect
from functools import reduce
from importlib import import_module
from pathlib import Path

import pytest

from vllm.moved_modules import MOVED_MODULES


def released_names():
    names = {}
    text = Path(__file__).with_name("released_names.txt").read_text()
    for line in text.splitlines()[1:]:
        if line.startswith(" "):
            names[next(reversed(names))].append(line.strip())
        else:
            names[line] = []
    return names


RELEASED = released_names()


@pytest.mark.parametrize("module", RELEASED)
def test_released_names_take_the_arguments_that_they_took(module):
    for entry in RELEASED[module]:
        name, is_function, listed = entry.removesuffix(")").partition("(")
        value = reduce(getattr, name.split("."), import_module(module))
        if not is_function:
            continue
        places, _, keywords = listed.partition("*")
        places, keywords = (s.replace(",", " ").split() for s in (places, keywords))
        now = {
            key: parameter
            for key, parameter in inspect.signature(value).parameters.items()
            if key not in ("self", "cls") and not str(parameter).startswith("*")
        }
        required = {key for key, p in now.items() if p.default is p.empty}
        assert list(now)[: len(places)] == places, entry
        assert required <= {*places, *keywords} <= now.keys(), entry


@pytest.mark.parametrize(("old", "new"), MOVED_MODULES.items())
def test_an_old_path_gives_the_same_module(old, new):
    assert import_module(old) is import_module(new)
    assert import_module(new).__spec__.name == new
