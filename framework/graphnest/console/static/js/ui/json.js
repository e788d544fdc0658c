// Any value, shown as coloured JSON, and JSON typed by a user.

import { h } from "../dom.js";
import { parseExactly } from "../exact.js";
import { count } from "../format.js";

const SHOWN_CHARACTERS = 20_000;
const TOKEN = /("(?:[^"\\]|\\.)*"(?::|)|-?\d[\d.e+-]*|true|false|null)/;

export const pretty = (value) => JSON.stringify(value ?? null, null, 2);

/** Text is shown as it is. A long value is cut until the user asks for all of it. */
export function jsonView(value) {
  const isText = typeof value === "string";
  const text = isText ? value : pretty(value);
  const start = text.slice(0, SHOWN_CHARACTERS);
  const view = h("pre.code", { tabindex: 0 }, isText ? start : start.split(TOKEN).map(coloured));
  const showAll = () => view.replaceChildren(text);
  if (start !== text) view.append("\n", h("button", { onclick: showAll }, `Show all ${count(text.length)} characters`));
  return view;
}

function coloured(part, at) {
  if (at % 2 === 0) return part;
  return h(part.endsWith(":") ? "span.key" : part.startsWith('"') ? "span.string" : "span.literal", part);
}

export function parseJson(text, name) {
  try {
    return parseExactly(text);
  } catch (error) {
    throw new Error(`${name} is not valid JSON: ${error.message}.`);
  }
}

/** The object or list that `text` spells, or else the text. */
export function structured(text) {
  try {
    return /^\s*[[{]/.test(text) ? parseExactly(text) : text;
  } catch {
    return text;
  }
}
