// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// List what matches, as recordings or as pieces, a page at a time.

const PAGE_SIZES = { recordings: 15, pieces: 30 };
const HOW_TO_MOVE = matchMedia("(pointer: coarse)").matches
  ? "Tap a piece to open it, and drag to move."
  : "Click a piece to open it. Drag to move, and hold Ctrl to zoom with the wheel. Keys: ← → + − Space.";

function recordingCard([recording, found], filter) {
  const { name, path, pieces, summaries } = recording;
  const timeline = pieces.length > 0 && new Timeline(recording, filter);
  const all = plural(pieces.length, "piece") + (filter.job.isWhole ? "" : " on this page");
  const head = make(
    "header",
    make(
      "div",
      make("h3", { dir: "auto" }, marked(name || pieces[0]?.id || "", filter.terms)),
      make("p.note", make("span.count", filter.isOn ? `${number(found)} of ${all}` : all), " · ", path),
    ),
    pieces.length > 1 && timeline.tools,
  );
  const shown = summaries.filter((summary) => filter.matches[summary.number]);
  const rows = shown.map((summary) => pieceRow(summary, filter));
  return make("section.recording", head, rows, timeline?.element);
}

/** The recordings of these pieces, each with how many of them it has. */
function byRecording(pieces) {
  const found = [];
  for (const { recording, isSummary } of pieces) {
    if (found.at(-1)?.[0] !== recording) found.push([recording, 0]);
    if (!isSummary) found.at(-1)[1]++;
  }
  return found;
}

function countOf({ job, found, isOn }, recordings) {
  const summaries = found.reduce((count, piece) => count + piece.isSummary, 0);
  const part = (some, all, ...unit) => (isOn ? `${number(some)} of ` : "") + plural(all, ...unit);
  const counts = [
    part(found.length - summaries, job.held.pieces, "piece"),
    job.summaries && part(summaries, job.held.summaries, "summary", "summaries"),
    job.isSplit && part(recordings, job.recordings.length, "recording"),
  ];
  const limit = `The output has ${plural(job.pieces, "piece")}, of which only these ${number(
    job.held.pieces,
  )} are listed and searched.`;
  return [make("b", counts.filter(Boolean).join(" · ")), !job.isWhole && [" ", make("span.warning", limit)]];
}

function nothingFound({ terms, query }) {
  const canWiden = terms.length > 0 && /[a-z]$/i.test(query);
  const advice = canWiden && ` Words match whole, and ${query}* finds those that begin so.`;
  return make("p.blank", "Nothing matches.", advice);
}

class Results {
  constructor(filter) {
    Object.assign(this, { filter, view: filter.job.isSplit ? "recordings" : "pieces" });
    byId("views").hidden = !filter.job.isSplit;
    byId("views").onchange = ({ target }) => {
      this.view = target.value;
      this.update();
    };
  }

  update() {
    const { found, job } = this.filter;
    const recordings = byRecording(found);
    fill(byId("shown"), countOf(this.filter, recordings.length));
    const sampled = [...job.sampled].filter((n) => this.filter.matches[n]).map((n) => job.entries[n]);
    const others = () => found.filter((piece) => !job.sampled.has(piece.number));
    this.items = this.view === "recordings" ? recordings : sampled.concat(others());
    const order = `Those with frames on this page come first: ${plural(sampled.length, "piece")}.`;
    fill(byId("advice"), this.view === "recordings" ? HOW_TO_MOVE : sampled.length && order);
    this.show(0);
  }

  show(first) {
    const { items, view, filter } = this;
    const size = PAGE_SIZES[view];
    const rows = items.slice(first, first + size);
    const render = view === "recordings" ? recordingCard : pieceRow;
    const go = (place) => {
      this.show(place);
      byId("results").focus({ preventScroll: true });
      byId("results").scrollIntoView();
    };
    const pages = Math.ceil(items.length / size);
    const page = make("input", { type: "number", min: 1, max: pages, value: first / size + 1 });
    page.onchange = () => {
      page.onchange = null;
      go((clamp(Math.round(page.valueAsNumber) || 1, 1, pages) - 1) * size);
    };
    const pager = pages > 1 && make(
      "nav.controls",
      button("Previous page", () => go(first - size), { disabled: !first }),
      make("label", "Page ", page, ` of ${number(pages)}`),
      button("Next page", () => go(first + size), { disabled: first + size >= items.length }),
    );
    const list = rows.length ? rows.map((item) => render(item, filter)) : nothingFound(filter);
    fill(byId("list"), list, pager);
  }
}
