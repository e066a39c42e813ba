# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Render a chat that holds one clip."""

from vllm.renderers import ChatParams

from .video_decoders.clips import data_url, encode


async def render(renderer, frames=40, salt=None, options=None, **video):
    data = encode(frames=frames, size=(640, 360), preset="ultrafast")
    url = data_url(data)
    content = [{"type": "video_url", "video_url": {"url": url}}]
    _, (prompt,) = await renderer.render_chat_async(
        [[{"role": "user", "content": content}]],
        ChatParams(
            chat_template_content_format="string",
            media_io_kwargs={"video": video},
            mm_processor_kwargs=options,
        ),
        prompt_extras={"cache_salt": salt, "mm_processor_kwargs": options},
    )
    return prompt


def pixels(prompt):
    return prompt["mm_kwargs"]["video"][0]["pixel_values_videos"].data
