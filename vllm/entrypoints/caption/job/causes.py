# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Group the errors that have one cause."""

import regex as re

_URL_OR_NUMBER = re.compile(r"\w+://\S+|(?<!HTTP )(?<![\w=.-])\d+([.,x]\d+)*\b")
EMPTY_ANSWER = "The model's answer is empty"


def cause_of(error: str | None, path: str) -> str:
    """What is left of a failure's message without its path, URLs and numbers."""
    text = (error or EMPTY_ANSWER).partition("\n")[0]
    if path.startswith("/") and len(path) > 1:
        text = text.replace(path, "…")
    return _URL_OR_NUMBER.sub("…", text)[:200]
