// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// Make elements and word numbers. Text only ever enters the page as text nodes.

const byId = (id) => document.getElementById(id);

/** An element, as in `make("p.note", { title }, "Words")`. Absent children are left out. */
function make(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  return fill(element, children);
}

function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

function button(text, onclick, more = {}) {
  return make("button", { type: "button", onclick, ...more }, text);
}

const number = new Intl.NumberFormat("en").format;
const plural = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

/** Seconds as `1:02:03.5`. */
function clock(seconds, digits = 2) {
  const scale = 10 ** digits;
  const ticks = Math.round(seconds * scale);
  const whole = Math.floor(ticks / scale);
  const two = (part) => String(part).padStart(2, "0");
  const [hours, minutes] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60];
  const fraction = String((ticks % scale) / scale).slice(1);
  return `${hours ? `${hours}:${two(minutes)}` : minutes}:${two(whole % 60)}${fraction}`;
}

/** Seconds since 1970 as `2025-01-31 12:00:00`, in UTC. */
const instant = (seconds) => new Date(seconds * 1000).toISOString().slice(0, 19).replace("T", " ");

const pageIsRead = new Promise((done) => addEventListener("DOMContentLoaded", done));
