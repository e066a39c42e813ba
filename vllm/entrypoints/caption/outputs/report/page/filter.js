// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// Decide which pieces match the search and the ticked values.

function having(pieces, { pattern, inPath }) {
  if (!inPath) return pieces.filter((piece) => pattern.test(piece.words));
  const isInPlace = ({ id, recording: { path } }) =>
    inPath.test(folded(id)) || (!id.startsWith(path) && inPath.test(folded(path)));
  return pieces.filter((piece) => isInPlace(piece) || pattern.test(piece.words));
}

class Filter {
  constructor(job) {
    this.job = job;
    this.query = "";
    this.terms = [];
    /** The marks of the ticked values. */
    this.ticked = new Set();
    /** By mark, the number of its field. */
    this.fieldOf = [];
    job.fields.forEach(({ values }, field) => {
      for (const [, mark] of values) this.fieldOf[mark] = field;
    });
    /** For each term, the pieces that have it and all before it. Typing changes only the last. */
    this.steps = [];
    this.withWords = job.entries;
    /** By piece, whether it has the words and the ticked values. */
    this.matches = new Uint8Array(job.entries.length);
  }

  get isOn() {
    return this.terms.length > 0 || this.ticked.size > 0;
  }

  search(query) {
    if (query.trim() === this.query) return;
    this.query = query.trim();
    this.terms = termsOf(query);
    let pieces = this.job.entries;
    this.steps = this.terms.map((term, n) => {
      const old = this.steps[n];
      const isKnown = old?.typed === term.typed && old.among === pieces;
      const step = isKnown ? old : { typed: term.typed, among: pieces, found: having(pieces, term) };
      pieces = step.found;
      return step;
    });
    // The id of a piece or a line names it alone: `#t=0,3` does not find `#t=0,3.5`.
    const [id, question] = this.query.split(/#q=(?=[^#]*$)/);
    const isNamed = (piece) =>
      piece.id === this.query ||
      (piece.id === id && piece.answers.some((answer) => answer.question === question));
    const named = /[/#]/.test(this.query) ? this.job.entries.filter(isNamed) : [];
    this.withWords = named.length ? named : pieces;
  }

  /** Work out `matches`, `found` and `counts`. A piece needs one ticked value of each field. */
  apply() {
    const { fieldOf, job } = this;
    const isTicked = new Uint8Array(fieldOf.length);
    for (const mark of this.ticked) isTicked[mark] = 1;
    const fields = [...new Set([...this.ticked].map((mark) => fieldOf[mark]))];
    const lastToHave = new Int32Array(job.fields.length).fill(-1);
    /** By mark, the pieces that would match if it were the one tick of its field. */
    this.counts = new Uint32Array(fieldOf.length);
    this.found = [];
    this.matches.fill(0);
    for (const piece of this.withWords) {
      const { number, marks } = piece;
      for (const mark of marks) if (isTicked[mark]) lastToHave[fieldOf[mark]] = number;
      let lacks = 0;
      let lacked = -1;
      for (const field of fields) {
        if (lastToHave[field] === number) continue;
        lacks++;
        lacked = field;
      }
      if (lacks > 1) continue;
      for (const mark of marks) if (!lacks || fieldOf[mark] === lacked) this.counts[mark]++;
      if (lacks) continue;
      this.matches[number] = 1;
      this.found.push(piece);
    }
  }
}
