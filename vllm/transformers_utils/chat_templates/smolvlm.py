# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The chat templates of SmolVLM2 checkpoints drop video parts."""

_IMAGE_BRANCH = "{% elif line['type'] == 'image' %}"
_VIDEO_BRANCH = "{% elif line['type'] == 'video' %}{{ '<video>' }}"


def add_video_branch(template: str) -> str:
    """Make `template` write the video placeholder, and change nothing else.

    Transformers swaps in a template of its own for a conversation with a video.
    Extending the checkpoint's keeps the wording that a fine-tune was trained on.
    """
    if "<video>" in template:
        return template
    return template.replace(_IMAGE_BRANCH, _VIDEO_BRANCH + _IMAGE_BRANCH)
