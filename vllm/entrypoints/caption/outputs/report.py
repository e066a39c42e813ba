# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A page of thumbnails beside captions, for spot checks. It needs no other file."""

import json
import random
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import jinja2

from ..buckets import Target
from ..files import writing
from ..inputs.webdataset import in_their_shards
from ..job import Clip
from ..progress import progress_bar
from ..record import Record
from .thumbnails import Thumbnails, thumbnails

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
<div>
<div class="frames">
{% for time, jpeg in frames.pictures %}
<figure><img alt="What the model was given" src="data:image/jpeg;base64,{{ jpeg }}">
{% if time is not none %}<figcaption>{{ time | round(2) }} s</figcaption>{% endif %}
</figure>
{% endfor %}
</div>
<p class="note">{{ frames.note }}</p>
</div>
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


def _pictures(
    records: list[Record], locate: Callable[[Record], Clip | None], most: int
) -> list[Thumbnails]:
    clips = in_their_shards([locate(r) or Clip(r.id, r.path) for r in records])
    pool = ThreadPoolExecutor(4)
    try:
        made = pool.map(thumbnails, records, clips, [most] * len(records))
        return list(progress_bar("Making thumbnails", " clips", len(records), made))
    finally:
        pool.shutdown(cancel_futures=True)


def write_report(
    page: Target,
    title: str,
    records: Iterable[Record],
    size: int,
    locate: Callable[[Record], Clip | None] = lambda _: None,
    frames: int = 16,
) -> None:
    """Show up to `size` captions, and as many failures. `locate` finds their clips."""
    captioned, failed, prompt = _Sample(size), _Sample(size), None
    for record in records:
        (captioned if record.error is None else failed).offer(record)
        if record.error is None and record.prompt_source == "command":
            prompt = record.prompt
    for sample in (captioned, failed):
        sample.records.sort(key=lambda record: (record.path, record.id))
    rows = list(zip(captioned.records, _pictures(captioned.records, locate, frames)))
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
