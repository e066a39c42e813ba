// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// A recording's timeline: zoom it, move along it, and open a piece beneath it.

/** A click zooms in until its piece is this many pixels wide. */
const EASY_WIDTH = 24;

/** The zoom and the open piece are kept in `recording`, so that they outlast a search. */
class Timeline {
  constructor(recording, filter) {
    if (!recording.view) layOut(recording);
    Object.assign(this, { recording, filter });
    this.canvas = make("canvas", { tabIndex: 0, role: "application" });
    this.canvas.ariaLabel = `Timeline of ${recording.name}. Arrow keys open pieces. Plus and minus zoom`;
    this.canvas.style.height = `${clamp(16 * recording.lanes, 40, 132)}px`;
    this.axis = make("div.axis.note");
    this.place = make("input.place", { type: "range", min: 0, max: 1, step: "any", tabIndex: -1 });
    this.place.ariaLabel = "The part of the recording that is shown";
    this.place.oninput = () => {
      const room = recording.end - recording.start - this.seconds;
      this.show(recording.start + room * this.place.valueAsNumber, this.seconds);
    };
    const tool = (text, label, act) => button(text, act, { tabIndex: -1, title: label, ariaLabel: label });
    this.tools = make(
      "div.tools",
      tool("−", "Zoom out", () => this.zoom(3)),
      tool("+", "Zoom in", () => this.zoom(1 / 3)),
      tool("All", "Show the whole recording", () => this.zoom(Infinity)),
    );
    this.hint = make("div.hint", { hidden: true });
    this.panel = make("div.panel");
    this.element = make("div.timeline", this.hint, this.canvas, this.axis, this.place, this.panel);
    this.listen();
    this.select(filter.matches[recording.open?.number] ? recording.open : null);
    new ResizeObserver(() => this.draw()).observe(this.canvas);
  }

  get seconds() {
    return this.recording.view[1] - this.recording.view[0];
  }

  timeAt({ clientX }) {
    const { left, width } = this.canvas.getBoundingClientRect();
    return this.recording.view[0] + ((clientX - left) / width) * this.seconds;
  }

  show(start, seconds) {
    start = clamp(start, this.recording.start, this.recording.end - seconds);
    this.recording.view = [start, start + seconds];
    this.draw();
  }

  /** The time `fixed` keeps its place. It is the open piece's by default, if that is in view. */
  zoom(factor, fixed) {
    const { start, end, narrowest, view, open } = this.recording;
    const middle = open && (open.from + open.to) / 2;
    fixed ??= middle > view[0] && middle < view[1] ? middle : (view[0] + view[1]) / 2;
    const seconds = clamp(this.seconds * factor, narrowest, end - start);
    this.show(fixed - ((fixed - view[0]) * seconds) / this.seconds, seconds);
  }

  /** The matching piece under the pointer, or else the nearest within a few pixels. */
  pieceAt(event) {
    const { top, width, height } = this.canvas.getBoundingClientRect();
    const { pieces, lanes } = this.recording;
    const lane = clamp(Math.floor(((event.clientY - top) / height) * lanes), 0, lanes - 1);
    const time = this.timeAt(event);
    let [best, least] = [null, (8 * this.seconds) / width];
    for (const piece of pieces) {
      const distance = Math.max(piece.from - time, time - piece.to, 0);
      if (distance <= least && piece.lane === lane && this.filter.matches[piece.number]) {
        [best, least] = [piece, distance];
      }
    }
    return best;
  }

  /** Open the next matching piece in that direction, or the first in view if none is open. */
  step(direction, from = this.recording.open) {
    const { pieces, view } = this.recording;
    let n = from ? pieces.indexOf(from) + direction : pieces.findIndex((p) => p.to > view[0]);
    while (pieces[n] && !this.filter.matches[pieces[n].number]) n += direction;
    if (pieces[n]) this.reveal(pieces[n]);
  }

  /** Open a piece, and zoom in if it is narrow. Its middle then stands where `time` did. */
  reveal(piece, time = (piece.from + piece.to) / 2) {
    const pixels = ((piece.to - piece.from) / this.seconds) * this.canvas.clientWidth;
    const share = (time - this.recording.view[0]) / this.seconds;
    const [isInView, isNarrow] = [share >= 0 && share <= 1, pixels < EASY_WIDTH / 2];
    if (isNarrow || !isInView) {
      const seconds = this.seconds * (isNarrow ? pixels / EASY_WIDTH : 1);
      this.show((piece.from + piece.to) / 2 - (isInView ? share : 0.5) * seconds, seconds);
    }
    this.select(piece);
    this.panel.firstChild.scrollIntoView({ block: "nearest" });
  }

  select(piece) {
    this.recording.open = piece;
    const act = (text, label, action) => {
      const onclick = () => {
        this.canvas.focus({ preventScroll: true });
        action();
      };
      return button(text, onclick, { title: label, ariaLabel: label, tabIndex: -1 });
    };
    const head = piece && make(
      "div.controls",
      make("h4.times", { role: "status" }, timesOf(piece) || "The whole file"),
      act("‹", "Previous piece", () => this.step(-1)),
      act("›", "Next piece", () => this.step(1)),
      act("✕", "Close the piece", () => this.select(null)),
    );
    fill(this.panel, piece && [head, opened(piece, this.filter)]);
    this.draw();
  }

  listen() {
    const { canvas, recording } = this;
    const [first, last] = [recording.pieces[0], recording.pieces.at(-1)];
    const toEnd = (piece, inwards) =>
      this.filter.matches[piece.number] ? this.reveal(piece) : this.step(inwards, piece);
    const keys = {
      ArrowRight: () => this.step(1),
      ArrowLeft: () => this.step(-1),
      Enter: () => (recording.open ? this.select(null) : this.step(1)),
      Home: () => toEnd(first, 1),
      End: () => toEnd(last, -1),
      Escape: () => this.select(null),
      " ": () => this.panel.querySelector(".player button")?.click(),
      "+": () => this.zoom(1 / 3),
      "=": () => this.zoom(1 / 3),
      "-": () => this.zoom(3),
      0: () => this.zoom(Infinity),
    };
    canvas.onkeydown = (event) => {
      if (event.ctrlKey || event.metaKey || event.altKey || !keys[event.key]) return;
      event.preventDefault();
      keys[event.key]();
    };
    let grip = null;
    canvas.onpointerdown = (event) => {
      grip = { x: event.clientX, time: this.timeAt(event), isDrag: false };
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      if (!grip) return this.hover(event);
      grip.isDrag ||= Math.abs(event.clientX - grip.x) > 6;
      if (grip.isDrag) this.show(recording.view[0] + grip.time - this.timeAt(event), this.seconds);
    };
    canvas.onpointerup = (event) => {
      const piece = grip && !grip.isDrag && this.pieceAt(event);
      grip = null;
      this.hint.hidden = true;
      if (piece) this.reveal(piece, this.timeAt(event));
    };
    canvas.onpointercancel = () => (grip = null);
    canvas.onpointerleave = () => (this.hint.hidden = true);
    // A pinch on a touchpad arrives as the wheel with Ctrl.
    canvas.onwheel = (event) => {
      const { deltaX, deltaY } = event;
      if (event.ctrlKey || event.metaKey) this.zoom(Math.exp(deltaY / 150), this.timeAt(event));
      else if (Math.abs(deltaX) <= Math.abs(deltaY)) return;
      else this.show(recording.view[0] + (deltaX / canvas.clientWidth) * this.seconds, this.seconds);
      event.preventDefault();
    };
  }

  hover(event) {
    const piece = this.pieceAt(event);
    this.hint.hidden = !piece;
    if (!piece) return;
    fill(this.hint, make("b", timesOf(piece)), gistsOf(piece, this.filter.terms, 160));
    const room = this.canvas.clientWidth - this.hint.offsetWidth;
    this.hint.style.left = `${clamp(event.offsetX - this.hint.offsetWidth / 2, 0, room)}px`;
  }

  draw() {
    const { canvas, recording, seconds } = this;
    if (!canvas.clientWidth) return;
    drawLanes(canvas, recording, this.filter.matches);
    fill(this.axis, ticksOf(recording, canvas.clientWidth));
    const whole = recording.end - recording.start;
    this.place.hidden = whole - seconds < 0.001;
    this.place.value = (recording.view[0] - recording.start) / (whole - seconds);
    this.place.style.setProperty("--part", `${(100 * seconds) / whole}%`);
  }
}
