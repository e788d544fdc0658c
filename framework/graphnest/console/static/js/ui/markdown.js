// The part of Markdown that models use, as DOM nodes. HTML stays text, and no image is loaded.

import { h } from "../dom.js";
import { outsideLink, table } from "./parts.js";

const INLINE = /(`[^`\n]+`|\*\*[^*\n]+\*\*|\*[^*\s][^*\n]*\*|\[[^[\]\n]+\]\(https?:\/\/[^\s()]+\))/;
const BULLET = /^\s{0,8}[-*+] /;
const NUMBER = /^\s{0,8}\d{1,9}[.)] /;
const HEADING = /^#{1,6} /;
const QUOTE = /^> ?/;
const ROW = /^\|/;

const without = (marker, lines) => lines.map((line) => line.replace(marker, ""));
const items = (marker, lines) => without(marker, lines).map((line) => h("li", inline(line)));
const paragraph = (lines) => h("p", inline(lines.join("\n")));

const BLOCKS = [
  [BULLET, (lines) => h("ul", items(BULLET, lines))],
  [NUMBER, (lines) => h("ol", { start: parseInt(lines[0], 10) }, items(NUMBER, lines))],
  [HEADING, (lines) => without(HEADING, lines).map((line) => h("h3", inline(line)))],
  [QUOTE, (lines) => h("blockquote", paragraph(without(QUOTE, lines)))],
  [ROW, grid],
  [/^\s*$/, () => null],
  [/^/, paragraph],
];

export function markdown(text) {
  return text.split(/^ {0,3}```[^`\n]*$/m).map((part, at) => (at % 2 ? code(part) : prose(part)));
}

const code = (text) => h("pre.code", { tabindex: 0 }, text.replace(/^\n|\n$/g, ""));

function prose(text) {
  const groups = [];
  for (const line of text.split("\n")) {
    const [, make] = BLOCKS.find(([pattern]) => pattern.test(line));
    if (groups.at(-1)?.make === make) groups.at(-1).lines.push(line);
    else groups.push({ make, lines: [line] });
  }
  return groups.map(({ make, lines }) => make(lines));
}

function grid(lines) {
  if (!/^[|:\s-]+$/.test(lines[1] ?? "")) return paragraph(lines);
  const [head, , ...rows] = lines.map((line) =>
    line
      .trim()
      .replace(/^\||\|$/g, "")
      .split("|"),
  );
  return table(
    head.map((name, at) => [inline(name.trim()), (row) => inline(row[at]?.trim() ?? "")]),
    rows,
  );
}

const inline = (text) => text.split(INLINE).map((part, at) => (at % 2 ? marked(part) : part));

function marked(part) {
  if (part.startsWith("`")) return h("code", part.slice(1, -1));
  if (part.startsWith("**")) return h("strong", inline(part.slice(2, -2)));
  if (part.startsWith("*")) return h("em", part.slice(1, -1));
  const middle = part.indexOf("](");
  return outsideLink(part.slice(middle + 2, -1), part.slice(1, middle));
}
