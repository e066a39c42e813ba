# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A page of thumbnails beside captions, for spot checks. It needs no other file."""

import base64
import io
import json
import random
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import jinja2
from PIL import Image

from vllm import envs
from vllm.connections import global_http_connection
from vllm.multimodal.loading.video_info import describe_video
from vllm.multimodal.video import VideoBackend
from vllm.utils.url_secrets import without_secrets

from ..buckets import Target
from ..files import writing
from ..job import local_file
from ..record import Record
from ..requests import file_size

_FRAMES = 4
_THUMBNAIL = (240, 180)
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{{ title }}</title>
<style>
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 84rem; margin: 0 auto; padding: 1rem; overflow-wrap: anywhere }
article { display: grid; grid-template-columns: 1fr 1fr; gap: .5rem 1.5rem;
  padding: 1rem 0; border-top: 1px solid #8884 }
@media (max-width: 50rem) { article { grid-template-columns: 1fr } }
h3, article p, figure { margin: 0 0 .3rem; font-size: 1rem }
.frames { display: grid; grid-template-columns: repeat(4, 1fr); gap: 4px }
img { display: block; width: 100%; max-height: 180px; object-fit: contain }
figcaption { text-align: center }
.text { white-space: pre-wrap }
.note, figcaption { font-size: .85rem; opacity: .75 }
.error { color: light-dark(#b3261e, #f2b8b5) }
</style>
{% macro name(record) %}
<h3>{{ record.path.rpartition("/")[2] if record.id == record.path else record.id }}</h3>
<p class="note">{{ record.path }}</p>
{% endmacro %}
<h1>{{ title }}</h1>
<p>{{ captioned.seen }} captioned,
{% if failed.seen %}<a href="#failed">{{ failed.seen }} failed</a>{% else %}none failed
{%- endif %}.</p>
{% if rows %}
<p class="note">Model: {{ rows[0][0].model }}
{% if prompt %}<br>Prompt: {{ prompt }}{% endif %}</p>
<h2>Captions{{ captioned.share }}</h2>
{% endif %}
{% for record, frames in rows %}
<article>
{% if frames is string %}
<p class="note">No thumbnails: {{ frames }}</p>
{% else %}
<div class="frames">
{% for time, jpeg in frames %}
<figure><img alt="The frame at {{ time }}" src="data:image/jpeg;base64,{{ jpeg }}">
<figcaption>{{ time }}</figcaption></figure>
{% endfor %}
</div>
{% endif %}
<div>
{{ name(record) }}
{% if record.prompt != prompt %}<p class="note">Prompt: {{ record.prompt }}</p>
{% endif %}
<p class="text" dir="auto">{{ text(record) }}</p>
<p class="note">{{ facts(record) }}</p>
</div>
</article>
{% endfor %}
{% if failed.seen %}<h2 id="failed">Failures{{ failed.share }}</h2>{% endif %}
{% for record in failed.records %}
<article><div>{{ name(record) }}</div><p class="text error">{{ record.error }}</p>
</article>
{% endfor %}
</html>
"""


@dataclass
class _Sample:
    """A uniform sample of a stream, the same one each time."""

    size: int
    seen: int = 0
    records: list[Record] = field(default_factory=list)
    _random: random.Random = field(default_factory=lambda: random.Random(0))

    def offer(self, record: Record) -> None:
        self.seen += 1
        if len(self.records) < self.size:
            self.records.append(record)
        elif (place := self._random.randrange(self.seen)) < self.size:
            self.records[place] = record

    @property
    def share(self) -> str:
        return f" (a random {self.size})" if self.seen > self.size else ""


def _read(path: str) -> bytes:
    if file := local_file(path):
        file_size(file)
        return file.read_bytes()
    return global_http_connection.get_bytes(
        path,
        timeout=envs.VLLM_VIDEO_FETCH_TIMEOUT,
        allow_redirects=envs.VLLM_MEDIA_URL_ALLOW_REDIRECTS,
        max_bytes=envs.VLLM_MAX_MEDIA_DOWNLOAD_SIZE_MB << 20 or None,
    )


def _thumbnails(path: str) -> list[tuple[str, str]] | str:
    """Each frame's time and JPEG, or why there are none."""
    try:
        frames, metadata = VideoBackend.load_bytes(
            _read(path), num_frames=_FRAMES, backend="pyav"
        )
    except Exception as error:
        return without_secrets(str(error))
    thumbnails = []
    for frame, time in zip(frames, describe_video(metadata).timestamps or []):
        image, jpeg = Image.fromarray(frame), io.BytesIO()
        image.thumbnail(_THUMBNAIL)
        image.save(jpeg, "JPEG", quality=80)
        thumbnails.append((f"{time:.1f} s", base64.b64encode(jpeg.getvalue()).decode()))
    return thumbnails


def _text(record: Record) -> str | None:
    if record.labels is None:
        return record.caption
    return json.dumps(record.labels, indent=2, ensure_ascii=False)


def _facts(record: Record) -> str:
    facts = (
        record.timestamps and f"{len(record.timestamps)} frames",
        record.decoder,
        record.prompt_tokens
        and f"{record.prompt_tokens} tokens in, {record.completion_tokens} out",
        record.finish_reason == "length" and "cut short by --max-tokens",
    )
    return " · ".join(str(fact) for fact in facts if fact)


def write_report(
    page: Target,
    title: str,
    records: Iterable[Record],
    size: int,
    locate: Callable[[Record], str] = lambda record: record.path,
) -> None:
    """Show up to `size` captions, and as many failures. `locate` finds their clips."""
    captioned, failed, prompt = _Sample(size), _Sample(size), None
    for record in records:
        (captioned if record.error is None else failed).offer(record)
        if record.error is None and record.prompt_source == "command":
            prompt = record.prompt
    for sample in (captioned, failed):
        sample.records.sort(key=lambda record: (record.path, record.id))
    with ThreadPoolExecutor(4) as pool:
        pictures = pool.map(_thumbnails, map(locate, captioned.records))
        rows = list(zip(captioned.records, pictures))
    html = jinja2.Template(_PAGE, autoescape=True, trim_blocks=True).render(
        title=title,
        prompt=prompt,
        rows=rows,
        captioned=captioned,
        failed=failed,
        text=_text,
        facts=_facts,
    )
    with writing(page) as file:
        file.write(html.encode(errors="replace"))
