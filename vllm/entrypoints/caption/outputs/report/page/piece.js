// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// Show one piece: as a row of a list, or opened with all that its lines say.

/** A table of names and values. Values of one name share a row. */
function table(kind, pairs, terms = []) {
  const rows = new Map();
  for (const [name, value] of pairs.filter(Boolean)) {
    if (!rows.has(name)) rows.set(name, []);
    rows.get(name).push(make("span", { dir: "auto" }, marked(value, terms)));
  }
  return make(`dl.${kind}`, [...rows].map(([name, values]) => [make("dt", name), make("dd", values)]));
}

function errorOf({ error, skipped }, terms) {
  const kind = skipped ? "skipped" : "failed";
  const head = make("b", skipped ? `Skipped (${skipped}): ` : "Failed: ");
  return make(`p.text.${kind}`, head, marked(error, terms));
}

function answerOf(answer, piece, terms) {
  const { question, text, labels, error, isCut, tokens } = answer;
  const [model, prompt, system] = piece.requests[answer.request];
  const asked = [
    ["Prompt", prompt],
    system && ["System prompt", system],
    ["Model", model],
    tokens && ["Tokens", `${number(tokens[0])} in, ${number(tokens[1])} out`],
    question && ["Id", `${piece.id}#q=${question}`],
  ];
  return make(
    "div.answer",
    question && make("h4", question),
    error && errorOf(answer, terms),
    labels && !error && (labels.length ? table("labels", labels, terms) : make("p.note", "No labels")),
    text && make("p.text", { dir: "auto" }, marked(text, terms)),
    isCut && make("p.warning", "The answer was cut short by --max-tokens."),
    make("details.note", make("summary", "What was asked"), table("facts", asked)),
  );
}

function factsOf(piece) {
  const { id, recording, duration, saw, decoder, duplicateOf, otherTracks } = piece;
  const named = (prefix, pairs) => (pairs ?? []).map(([name, value]) => [prefix + name, value]);
  return table("facts", [
    ["Id", id],
    id !== recording.path && ["Path", recording.path],
    ...named("View ", piece.views),
    duration && ["Length", clock(duration)],
    saw && ["Model saw", `${plural(saw[0], "frame")}, ${clock(saw[1])} to ${clock(saw[2])}`],
    otherTracks && ["Not seen", plural(otherTracks, "other track")],
    duplicateOf && ["Duplicate of", duplicateOf],
    decoder && ["Decoder", decoder],
    ...named("", piece.facts),
    ...named("Column ", piece.columns),
  ]);
}

function lookUp(id) {
  byId("clear").click();
  byId("search").value = id;
  byId("search").focus();
  byId("search").dispatchEvent(new Event("input"));
}

/** Everything about a piece, beside its player and any frames. */
function opened(piece, { job, terms }) {
  const speech = piece.transcript?.map(({ start, text }) => [clock(start ?? 0, 1), text]);
  return make(
    "div.opened",
    !piece.isSummary && make("div.players", playersOf(piece)),
    make(
      "div.said",
      piece.answers.map((answer) => answerOf(answer, piece, terms)),
      piece.warnings?.map((warning) => make("p.warning", warning)),
      speech?.length > 0 && [make("h4", "Transcript"), table("transcript", speech, terms)],
      factsOf(piece),
      piece.duplicateOf && button("Find the piece that it repeats", () => lookUp(piece.duplicateOf)),
    ),
    job.sampled.has(piece.number) && frameGrid(piece),
  );
}

/** The start of a long answer, or else the part of it that the search has found. */
function excerpt(text, terms, most = 400) {
  if (text.length <= most) return text;
  const plain = folded(text);
  const found = terms.map((term) => plain.search(term.pattern)).find((place) => place >= 0) ?? 0;
  const start = found > most - 50 ? found - 100 : 0;
  const part = text.slice(start, start + most).replace(/^[\udc00-\udfff]|[\ud800-\udbff]$/g, "");
  return `${start ? "… " : ""}${part}${start + most < text.length ? " …" : ""}`;
}

function gistsOf(piece, terms, most) {
  const speech = piece.transcript?.map(({ text }) => text).join(" ") ?? "";
  const isHeard = terms.some((term) => term.pattern.test(folded(speech)));
  const answers = [...piece.answers, ...(isHeard ? [{ question: "Transcript", text: speech }] : [])];
  return answers.map((answer) =>
    make(
      `span.gist${answer.error ? (answer.skipped ? ".skipped" : ".failed") : ""}`,
      answer.question && make("span.question", answer.question),
      make("bdi", marked(excerpt(gistOf(answer), terms, most), terms)),
    ),
  );
}

/** A row that opens in place. */
function pieceRow(piece, filter) {
  const { job, terms } = filter;
  const own = ownId(piece);
  const { name } = piece.recording;
  const title = make(
    "span.title",
    make("b", { dir: "auto" }, marked(own || name || piece.id, terms)),
    own && name && make("span.note", { dir: "auto" }, marked(name, terms)),
    make("span.times", timesOf(piece)),
    piece.warnings && make("span.warning", plural(piece.warnings.length, "warning")),
  );
  const summary = make(
    "summary",
    make("span.lines", title, gistsOf(piece, terms, piece.isSummary ? 1200 : undefined)),
    job.sampled.has(piece.number) && frameStrip(piece),
  );
  const row = make(`details.piece.is-${piece.isSummary ? "captioned" : piece.state}`, summary);
  row.ontoggle = () => {
    row.querySelector(".opened")?.remove();
    if (row.open) row.append(opened(piece, filter));
  };
  return row;
}
