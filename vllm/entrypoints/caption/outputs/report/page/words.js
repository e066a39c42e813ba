// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// Find words and phrases in text, whatever their case and accents.

const PLAIN_LETTERS = { ß: "ss", æ: "ae", œ: "oe", ø: "o", ł: "l", đ: "d", ı: "i", ς: "σ", ё: "е" };
// Elsewhere a mark makes another letter, as in й and が, so it stays.
const ACCENTS = /(?<=[a-zα-ωæø])[\u0300-\u036f]+|[\u00ad\u0591-\u05bd\u05c1\u05c2\u064b-\u0652\ufe0f]/g;
// These put no spaces between words, or join endings to them, so a word may end anywhere.
const UNSPACED = ["Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar"]
  .map((script) => `\\p{sc=${script}}`)
  .join("") + "ー";
const IN_WORD = new RegExp(`^(?![${UNSPACED}])[\\p{L}\\p{N}\\p{M}]`, "u");
const WORDS = /[\p{L}\p{N}][\p{L}\p{N}\p{M}]*|\p{So}/gu;
/** It stands between two texts, and no phrase reaches across it. */
const APART = "\0";

function folded(text) {
  if (!/[^\0-\x7f]/.test(text)) return text.toLowerCase();
  return text
    .normalize("NFKD")
    .toLowerCase()
    .replace(ACCENTS, "")
    .normalize("NFC")
    .replace(/[ßæœøłđıςё]/g, (letter) => PLAIN_LETTERS[letter]);
}

const escaped = (text) => text.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");
const isAsciiWord = (code) => (code >= 97 && code <= 122) || (code >= 48 && code <= 57);

function isInWord(text, place) {
  if (place < 0 || place >= text.length) return false;
  const code = text.charCodeAt(place);
  return code < 128 ? isAsciiWord(code) : IN_WORD.test(text[place]);
}

/** One word or phrase of a search. */
class Term {
  constructor(typed) {
    this.isPrefix = /.\*$/.test(typed);
    this.literal = folded(this.isPrefix ? typed.slice(0, -1) : typed);
    const words = this.literal.match(WORDS) ?? [this.literal];
    // Only a term that looks like part of a path or an id is looked for in folders' names.
    this.isPath = /[/#]/.test(typed);
    const needsSpace = (n) => IN_WORD.test(words[n - 1].at(-1)) && IN_WORD.test(words[n]);
    const space = (n) => `[^\\p{L}\\p{N}\\0]${needsSpace(n) ? "+" : "*"}`;
    const parts = words.map((word, n) => (n ? space(n) : "") + escaped(word));
    this.pattern = new RegExp(parts.join(""), "gu");
    this.inPath = new RegExp(escaped(this.literal), "g");
  }

  /** The start and end of its first match at or after `from` in folded text, or null. */
  find(text, from = 0, pattern = this.pattern) {
    pattern.lastIndex = from;
    for (let found; (found = pattern.exec(text)); ) {
      const [start, end] = [found.index, pattern.lastIndex];
      const beginsInside = isInWord(text, start - 1) && isInWord(text, start);
      const endsInside = !this.isPrefix && isInWord(text, end) && isInWord(text, end - 1);
      if (!beginsInside && !endsInside) return [start, end];
      pattern.lastIndex = start + (text.codePointAt(start) > 0xffff ? 2 : 1);
    }
    return null;
  }
}

/** The terms of a search. A quote that is still open goes on to the end. */
function termsOf(query) {
  return [...query.matchAll(/["“”„«»「」]([^"“”„«»「」]*)["“”„«»「」]?|([^\s"“”„«»「」]+)/g)]
    .map((found) => new Term((found[1] ?? found[2]).trim()))
    .filter((term) => term.literal);
}

/** The text as nodes, with what the terms match marked. */
function marked(text, terms) {
  if (!terms.length) return [text];
  let plain = "";
  const places = [];
  for (const { 0: letter, index } of text.matchAll(/[^][\p{M}\u1160-\u11ff]*/gu)) {
    plain += folded(letter);
    while (places.length < plain.length) places.push(index);
  }
  places.push(text.length);
  const spans = [];
  for (const term of terms) {
    for (let span = term.find(plain); span; span = term.find(plain, span[1])) spans.push(span);
  }
  let done = 0;
  const nodes = [];
  for (const span of spans.sort((a, b) => a[0] - b[0])) {
    const [start, end] = span.map((place) => Math.max(done, places[place]));
    nodes.push(text.slice(done, start), end > start && make("mark", text.slice(start, end)));
    done = end;
  }
  return [...nodes, text.slice(done)];
}
