// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// Decide which pieces match the search and the ticked values.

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
    /** By piece, whether it has the words, and whether it has the ticked values too. */
    this.hasWords = new Uint8Array(job.entries.length).fill(1);
    this.matches = new Uint8Array(job.entries.length);
  }

  get isOn() {
    return this.terms.length > 0 || this.ticked.size > 0;
  }

  search(query) {
    if (query.trim() === this.query) return;
    this.query = query.trim();
    this.terms = termsOf(query);
    const [id, question] = this.query.split(/#q=(?=[^#]*$)/);
    const hasId = (piece) =>
      piece.id === this.query ||
      (piece.id === id && piece.answers.some((answer) => answer.question === question));
    // A whole id that is no plain word names its piece alone: `#t=0,3` is not `#t=0,3.5`.
    const isId = id.includes("#") && this.job.entries.some(hasId);
    const has = (piece, term) => {
      if (term.find(piece.words)) return true;
      if (!term.isPath) return false;
      piece.place ??= folded(`${piece.id}${APART}${piece.recording.path}`);
      return term.find(piece.place, 0, term.inPath);
    };
    for (const piece of this.job.entries) {
      const hasAll = !isId && this.terms.every((term) => has(piece, term));
      this.hasWords[piece.number] = hasAll || hasId(piece);
    }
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
    for (const piece of job.entries) {
      const { number, marks } = piece;
      if (!this.hasWords[number]) continue;
      for (const mark of marks) if (isTicked[mark]) lastToHave[fieldOf[mark]] = number;
      let [lacks, lacked] = [0, -1];
      for (const field of fields) {
        if (lastToHave[field] !== number) [lacks, lacked] = [lacks + 1, field];
      }
      if (lacks > 1) continue;
      for (const mark of marks) if (!lacks || fieldOf[mark] === lacked) this.counts[mark]++;
      if (lacks) continue;
      this.matches[number] = 1;
      this.found.push(piece);
    }
  }
}
