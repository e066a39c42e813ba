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
const LETTER = `[^\\p{Z}\\p{P}\\p{S}\\p{C}${UNSPACED}]`;
const [BEGINS_WORD, ENDS_WORD] = [`^${LETTER}`, `${LETTER}$`].map((each) => new RegExp(each, "u"));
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

/** It finds these words in a row, but not as parts of others. */
function patternOf(words, isPrefix) {
  const parts = words.map((word, n) => {
    const [text, isSpaced] = [escaped(word), BEGINS_WORD.test(word)];
    // Looking back only after the word has been found is several times as fast.
    if (!n) return isSpaced ? `${text}(?<!${LETTER}${text})` : text;
    return `[^\\p{L}\\p{N}\\0]${isSpaced && ENDS_WORD.test(words[n - 1]) ? "+" : "*"}${text}`;
  });
  const end = !isPrefix && ENDS_WORD.test(words.at(-1)) ? `(?!${LETTER})` : "";
  return new RegExp(parts.join("") + end, "u");
}

/** One word or phrase of a search, with patterns for folded text. */
function termOf(typed) {
  const isPrefix = /.\*$/.test(typed);
  const literal = folded(isPrefix ? typed.slice(0, -1) : typed);
  return literal && {
    typed,
    pattern: patternOf(literal.match(WORDS) ?? [literal], isPrefix),
    // Only a term that looks like part of a path or an id is looked for in folders' names.
    inPath: /[/#]/.test(typed) && patternOf([literal], isPrefix),
  };
}

/** The terms of a search. A quote that is still open goes on to the end. */
function termsOf(query) {
  return [...query.matchAll(/["“”„«»「」]([^"“”„«»「」]*)["“”„«»「」]?|([^\s"“”„«»「」]+)/g)]
    .map((found) => termOf((found[1] ?? found[2]).trim()))
    .filter(Boolean);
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
  const spans = terms
    .flatMap(({ pattern }) => [...plain.matchAll(new RegExp(pattern, "gu"))])
    .map((found) => [found.index, found.index + found[0].length]);
  let done = 0;
  const nodes = [];
  for (const span of spans.sort((a, b) => a[0] - b[0])) {
    const [start, end] = span.map((place) => Math.max(done, places[place]));
    nodes.push(text.slice(done, start), end > start && make("mark", text.slice(start, end)));
    done = end;
  }
  return [...nodes, text.slice(done)];
}
