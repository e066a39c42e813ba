// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// Draw the part of a recording that is in view: its pieces in lanes, and its times.

const MOST_LANES = 12;
const TICK_SECONDS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600];
/** The first is for the pieces that do not match. */
const PAINTS = ["off", "captioned", "skipped", "partly", "failed"];

/** Give each piece a lane in which it hides no other, and the recording its extent. */
function layOut(recording) {
  const { pieces, camera } = recording;
  let [start, end, shortest] = [camera ? Infinity : 0, 0, Infinity];
  for (const { span, duration } of pieces) {
    start = Math.min(start, span?.[0] ?? Infinity);
    end = Math.max(end, span ? span[1] : (duration ?? 0));
  }
  if (start === Infinity) start = 0;
  const ends = [];
  if (pieces.some(({ span }) => span && span[0] >= end) || end <= start) end += (end - start) / 20 || 1;
  pieces.forEach((piece, n) => {
    piece.from = piece.span?.[0] ?? start;
    piece.to = piece.span?.[1] > piece.from ? piece.span[1] : end;
    shortest = Math.min(shortest, piece.to - piece.from);
    const free = ends.findIndex((last) => last <= piece.from + 0.001);
    piece.lane = free >= 0 ? free : ends.length < MOST_LANES ? ends.length : n % MOST_LANES;
    piece.paint = PAINTS.indexOf(piece.state);
    ends[piece.lane] = piece.to;
  });
  const narrowest = Math.min(4 * shortest, end - start);
  Object.assign(recording, { start, end, narrowest, lanes: ends.length, view: [start, end] });
}

/** One column of pixels. Rarer states than the commonest get a band, so that they still show. */
function drawColumn(pen, colours, counts, x, top, tall) {
  const total = counts[1] + counts[2] + counts[3] + counts[4];
  const commonest = total ? counts.indexOf(Math.max(...counts.subarray(1)), 1) : 0;
  if (!counts[commonest]) return;
  pen.fillStyle = colours[commonest];
  pen.fillRect(x, top, 1, tall);
  let bottom = top + tall;
  for (let paint = PAINTS.length - 1; paint; paint--) {
    if (paint === commonest || !counts[paint]) continue;
    const band = tall * Math.max(counts[paint] / total, 1 / 6);
    pen.fillStyle = colours[paint];
    pen.fillRect(x, (bottom -= band), 1, band);
  }
}

/** The start of a piece's first answer, inside its box. */
function drawWords(pen, piece, left, top, wide, tall) {
  pen.save();
  pen.beginPath();
  pen.rect(left, top, wide - 4, tall);
  pen.clip();
  pen.fillStyle = "#fff";
  pen.fillText(gistOf(piece.answers[0]).slice(0, wide / 4), left + 5, top + tall / 2);
  pen.restore();
}

function drawLanes(canvas, { pieces, lanes, view, open }, matches) {
  const [width, height, kinds] = [canvas.clientWidth, canvas.clientHeight, PAINTS.length];
  // Whole pixels leave no seams between columns.
  const scale = Math.ceil(devicePixelRatio);
  [canvas.width, canvas.height] = [width * scale, height * scale];
  const [pen, style] = [canvas.getContext("2d"), getComputedStyle(canvas)];
  pen.scale(scale, scale);
  Object.assign(pen, { font: `12px ${style.fontFamily}`, textBaseline: "middle", lineWidth: 3 });
  const colours = PAINTS.map((paint) => style.getPropertyValue(`--${paint}`));
  const x = (time) => Math.round(((time - view[0]) / (view[1] - view[0])) * width);
  const [step, tall] = [height / lanes, height / lanes - (lanes > 1)];
  /** By lane, column and paint, how many narrow pieces lie there. */
  const counts = new Uint32Array(lanes * width * kinds);
  for (const piece of pieces) {
    if (piece.to <= view[0] || piece.from >= view[1]) continue;
    const paint = matches[piece.number] ? piece.paint : 0;
    const left = clamp(x(piece.from), 0, width - 1);
    const wide = Math.max(Math.min(x(piece.to), width + 1) - left, 1);
    if (wide > 3) {
      pen.fillStyle = colours[paint];
      pen.fillRect(left, piece.lane * step, wide - 1, tall);
      if (paint && wide > 70 && tall > 14) drawWords(pen, piece, left, piece.lane * step, wide, tall);
    } else {
      for (let n = left; n < Math.min(left + wide, width); n++) {
        counts[(piece.lane * width + n) * kinds + paint]++;
      }
    }
  }
  for (let n = 0, at = 0; n < lanes * width; n++, at += kinds) {
    if (!(counts[at] || counts[at + 1] || counts[at + 2] || counts[at + 3] || counts[at + 4])) continue;
    const top = Math.floor(n / width) * step;
    drawColumn(pen, colours, counts.subarray(at, at + kinds), n % width, top, tall);
  }
  if (!open) return;
  const [left, right] = [open.from, open.to].map((time) => clamp(x(time), -9, width + 9));
  pen.strokeStyle = style.color;
  pen.strokeRect(left, open.lane * step + 1.5, right - left, tall - 3);
}

/** The labels of an axis that is `width` pixels wide. */
function ticksOf({ view, camera, pieces }, width) {
  const seconds = view[1] - view[0];
  const least = (seconds / width) * (camera && seconds > 86400 ? 120 : 80);
  const step = TICK_SECONDS.find((each) => each >= Math.max(least, camera ? 1 : 0)) ??
    3600 * Math.ceil(least / 3600);
  const hasTimes = pieces.some(({ span, duration }) => span || duration);
  const ticks = [];
  for (let n = Math.ceil(view[0] / step); hasTimes && n * step < view[1] - least * 0.7; n++) {
    const time = n * step;
    const text = !camera ? clock(time) : instant(time).slice(...(seconds > 86400 ? [5, 16] : [11]));
    ticks.push(make("span", text));
    ticks.at(-1).style.left = `${(100 * (time - view[0])) / seconds}%`;
  }
  return ticks;
}
