# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The report's page. No text of the user's or the model's goes into its script."""

SCRIPT = """
const all = (selector) => [...document.querySelectorAll(selector)];
const search = document.getElementById("search");
const lines = all("[data-labels]").map((element) => ({
  element,
  labels: new Set(element.dataset.labels.split(" ")),
  text: [...element.querySelectorAll(".text"), element.closest("section, article")
    .querySelector(".name")].map((part) => part.textContent).join("\\n").toLowerCase(),
}));

function filter() {
  const words = search.value.toLowerCase().split(/\\s+/).filter(Boolean);
  const fields = all("fieldset")
    .map((field) => [...field.querySelectorAll(":checked")].map((box) => box.value))
    .filter((values) => values.length);
  for (const { element, labels, text } of lines) {
    element.hidden = !(words.every((word) => text.includes(word))
      && fields.every((values) => values.some((value) => labels.has(value))));
  }
  for (const link of all(".lane a")) {
    link.classList.toggle("off", document.getElementById(link.hash.slice(1)).hidden);
  }
  for (const recording of all("section")) {
    recording.hidden = !recording.querySelector("li:not([hidden])");
  }
  const kinds = [["article", "Examples"], ["li", "Pieces"]];
  document.getElementById("shown").textContent = kinds
    .filter(([tag]) => all(tag).length)
    .map(([tag, name]) => `${name}: ${all(`${tag}:not([hidden])`).length} of ${
      all(tag).length}`).join(" · ");
}

addEventListener("input", filter);
addEventListener("pageshow", filter);
addEventListener("click", ({ target }) => {
  if (target.matches(".lane a")) {
    target.closest("section").querySelector("details").open = true;
  }
});
"""

PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:;
  style-src 'unsafe-inline'; script-src 'sha256-{{ script_digest }}'">
<title>{{ title }}</title>
<style>
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif;
  scroll-padding-top: 4rem; --blue: #4a86d8; --red: light-dark(#b3261e, #f2948c) }
body { max-width: 84rem; margin: 0 auto; padding: 1rem; overflow-wrap: anywhere }
[hidden] { display: none !important }
article, section { padding: 1rem 0; border-top: 1px solid #8884 }
article { display: grid; grid-template-columns: 1fr 1fr; gap: .5rem 1.5rem }
@media (max-width: 50rem) { article { grid-template-columns: 1fr } }
h3, article p, section p, figure { margin: 0 0 .3rem; font-size: 1rem }
.frames { display: grid; grid-template-columns: repeat(4, 1fr); gap: 4px }
.frames:has(> :only-child) { grid-template-columns: min(240px, 100%) }
img { display: block; width: 100%; max-height: 180px; object-fit: contain }
figcaption { text-align: center }
.text { white-space: pre-wrap }
.note, p.note, figcaption { font-size: .85rem; opacity: .75 }
.error { color: var(--red) }
#counts { display: grid; gap: .5rem; align-items: start;
  grid-template-columns: repeat(auto-fill, minmax(min(16rem, 100%), 1fr)) }
fieldset { min-width: 0; max-height: 16rem; overflow: auto; border: 1px solid #8884 }
fieldset label { display: flex; gap: .4rem; align-items: baseline; margin: 2px 0;
  background: linear-gradient(90deg, #4a86d844 var(--share), transparent 0) }
fieldset b { margin-left: auto; white-space: nowrap }
#filter { position: sticky; top: 0; z-index: 1; padding: .7rem 0; background: Canvas }
#search { width: min(24rem, 100%); margin-right: 1rem; font: inherit }
.lane { position: relative; height: 1.4rem; margin: 2px 0; background: #8882 }
.lane a { position: absolute; height: 100%; min-width: 2px; background: var(--blue);
  box-shadow: inset -1px 0 Canvas }
.lane a.error { background: var(--red) }
.lane a.off { opacity: .15; pointer-events: none }
.lane a:hover, li:target { outline: 2px solid CanvasText }
.axis { display: flex; justify-content: space-between }
ol { max-height: 24rem; overflow: auto; padding: 2px; list-style: none }
li { padding: .3rem }
</style>
{% macro name(record) %}
<div class="name">
<h3>{{ record.id.rpartition("/")[2] if record.id.startswith(record.path) and record.path
  else record.id }}</h3>
<p class="note">{{ record.path }}</p>
</div>
{% endmacro %}
{% macro span(piece) %}{{ clock(piece.start) }}–{{ clock(end_of(piece)) }}{% endmacro %}
<h1>{{ title }}</h1>
<p>{{ captioned.seen }} captioned,
{% if failed.seen %}<a href="#failed">{{ failed.seen }} failed</a>{% else %}none failed
{%- endif %}.</p>
{% if rows %}
<p class="note">Model: {{ rows[0][0].model }}
{% if prompt %}<br>Prompt: {{ prompt }}{% endif %}</p>
{% endif %}

<h2>Counts</h2>
<p class="note">They cover the whole output. Tick values to filter what this page shows.
{% if has_more_fields %}There are more fields than these.{% endif %}</p>
<div id="counts">
{% for field in fields %}
<fieldset><legend>{{ field.name }}</legend>
{% for value, count in field.values %}
<label style="--share: {{ (100 * count / field.values[0][1]) | round }}%">
<input type="checkbox" value="{{ numbers[field.name, value] }}">
<span dir="auto">{{ value | truncate(100) }}</span> <b>{{ count }}</b></label>
{% endfor %}
{% if field.note %}<p class="note">{{ field.note }}</p>{% endif %}
</fieldset>
{% endfor %}
</div>
<div id="filter">
<input id="search" type="search" aria-label="Filter"
  placeholder="Filter by words in names and captions">
<output id="shown"></output>
</div>

{% if recordings %}<h2>Recordings{{ "" if has_all_recordings else
  " (a random %d)" % recordings | length }}</h2>{% endif %}
{% for recording in recordings %}
{% set end = recording.end or 1 %}
<section>
<div class="name"><h3>{{ recording.path.rpartition("/")[2] }}</h3>
<p class="note">{{ recording.path }}</p></div>
{% for question, lane in recording.lanes %}
{% if question and loop.changed(question) %}
<div class="note">{{ question }}</div>
{% endif %}
<div class="lane">
{% for piece in lane %}
<a href="#{{ anchor(piece) }}"{% if not piece.caption %} class="error"{% endif %}
 style="left: {{ (100 * piece.start / end) | round(4) }}%; width: {{
  (100 * (end_of(piece) - piece.start) / end) | round(4) }}%"
 title="{{ span(piece) }} {{ text(piece) | truncate(120) }}"></a>
{% endfor %}
</div>
{% endfor %}
<div class="axis note">
{% for step in range(5) %}<span>{{ clock(end * step / 4) }}</span>{% endfor %}
</div>
<details><summary>{{ recording.pieces | length }} lines</summary><ol>
{% for piece in recording.pieces %}
<li id="{{ anchor(piece) }}" data-labels="{{ marks(piece) }}"><b>{{ span(piece) }}</b>
<span class="note">{{ piece.question or "" }}</span>
<div class="text{{ '' if piece.caption else ' error' }}" dir="auto">{{ text(piece)
  }}</div></li>
{% endfor %}
</ol></details>
</section>
{% endfor %}

{% if rows %}
<h2>Captions
{%- if captioned.seen > rows | length %} (a random {{ captioned.size }}
{%- if rows | length > captioned.size %}, and {{ rows | length - captioned.size }} for
rare labels{% endif %}){% endif %}</h2>
{% endif %}
{% for record, frames in rows %}
<article data-labels="{{ marks(record) }}">
<div>
<div class="frames">
{% for time, jpeg in frames.pictures %}
<figure><img alt="What the model was given" src="data:image/jpeg;base64,{{ jpeg }}">
{% if time is not none %}<figcaption>{{ clock(time, 2) }}</figcaption>{% endif %}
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

{% if failed.seen %}
<h2 id="failed">Failures
{%- if failed.seen > failed.size %} (a random {{ failed.size }}){% endif %}</h2>
{% endif %}
{% for record in failed.items %}
<article data-labels="{{ marks(record) }}">{{ name(record) }}
<p class="text error">{{ text(record) }}</p>
</article>
{% endfor %}
<script>{{ script | safe }}</script>
</html>
"""
