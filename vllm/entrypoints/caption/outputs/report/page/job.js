// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// Read the job from the page's blocks. contents.py and counts.py write them.

function bytesOf(binary) {
  const bytes = new Uint8Array(binary.length);
  for (let n = 0; n < bytes.length; n++) bytes[n] = binary.charCodeAt(n);
  return bytes;
}

async function unpacked(block) {
  const text = block.textContent;
  block.remove();
  if (text.startsWith("{")) return JSON.parse(text);
  const bytes = Uint8Array.fromBase64?.(text) ?? bytesOf(atob(text));
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).json();
}

const isUrl = (path) => /^[a-z][a-z0-9+.-]+:\/\//i.test(path);

/** A file's name without its folders. */
function fileName(path) {
  if (!isUrl(path)) return path.slice(path.lastIndexOf("/") + 1);
  const place = path.match(/^[^?#]*/)[0].replace(/\/+$/, "");
  const name = path.slice(place.lastIndexOf("/") + 1);
  try {
    return decodeURIComponent(name);
  } catch {
    return name;
  }
}

/** The id that the user gave it, if that is more than its path. */
function ownId({ id, recording: { path } }) {
  if (path && id.startsWith(path)) return "";
  const own = id.replace(/#t=[\d.,]*$/, "");
  return own.includes("/") && path.includes(own) ? "" : own;
}

function wordsOf(piece) {
  const parts = [piece.recording.name, ownId(piece)];
  for (const { text, labels, error } of piece.answers) {
    if (text) parts.push(text);
    if (error) parts.push(error.replaceAll(piece.recording.path || APART, ""));
    for (const [, value] of labels ?? []) if (!/^(true|false|null)$/.test(value)) parts.push(value);
  }
  if (piece.transcript) parts.push(piece.transcript.map(({ text }) => text).join(" "));
  return folded(parts.join(APART));
}

/** Its fields and totals, its pieces with the summaries among them, and its recordings. */
async function readJob() {
  const [head, ...blocks] = [...document.querySelectorAll("script.block")].map(unpacked);
  const job = { ...(await head), entries: [], recordings: [] };
  let recording;
  const results = job.fields[0]?.values ?? [];
  const states = new Map(results.map(([result, mark]) => [mark, result.split(" ")[0]]));
  for (const block of blocks) {
    const { requests, pieces } = await block;
    for (const piece of pieces) {
      if (piece.recording) {
        recording = piece.recording;
        recording.name = recording.camera ?? fileName(recording.path);
        [recording.pieces, recording.summaries] = [[], []];
        job.recordings.push(recording);
      }
      piece.recording = recording;
      piece.requests = requests;
      piece.isSummary = piece.summarizes !== undefined;
      // "captioned", "partly", "failed" or "skipped". A piece's first mark is its result.
      piece.state = states.get(piece.marks[0]);
      piece.words = wordsOf(piece);
      piece.number = job.entries.push(piece) - 1;
      (piece.isSummary ? recording.summaries : recording.pieces).push(piece);
    }
  }
  job.sampled = new Set(job.sampled);
  job.isSplit = job.entries.some((piece) => piece.span || piece.isSummary);
  job.held = { pieces: 0, summaries: 0 };
  for (const piece of job.entries) job.held[piece.isSummary ? "summaries" : "pieces"]++;
  job.isWhole = job.held.pieces === job.pieces && job.held.summaries === job.summaries;
  return job;
}

function timesOf({ span, recording, isSummary, summarizes }) {
  if (isSummary) return `Summary of ${plural(summarizes, "piece")}`;
  if (!span) return "";
  if (recording.camera) return `${instant(span[0])} – ${instant(span[1]).slice(11)} UTC`;
  return `${clock(span[0])} – ${span[1] > span[0] ? clock(span[1]) : "the end"}`;
}

/** What an answer says, on one line. */
function gistOf({ text, labels, error }) {
  const parts = labels?.map(([name, value], n) =>
    name === labels[n - 1]?.[0] ? `, ${value}` : `${n ? " · " : ""}${name && `${name}: `}${value}`,
  );
  return error ?? text ?? parts?.join("") ?? "";
}
