# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What all the stages share: a clip, what is asked about it, and its result."""

from vllm.utils.url_secrets import without_secrets


class CaptionError(Exception):
    """The run cannot go on. The text is for the user."""

    def __str__(self) -> str:
        return without_secrets(super().__str__())
