// A form made from a version's settings schema. Only what the user fills in is sent.

import { h } from "../dom.js";
import { words } from "../format.js";
import { parseJson } from "../ui/json.js";
import { field } from "../ui/parts.js";

/** A schema may refer to itself, so sections deeper than this are typed as JSON. */
const MAX_DEPTH = 4;
const INHERITED = "As configured";

/** Gives the `element`, and `read()`, which gives the settings or undefined, and throws for a field that is wrong. */
export function settingsForm(schema) {
  const { children, read } = section(resolved(schema, schema), schema, 1);
  const about = h("p.muted", "These apply to your next messages. An empty field keeps the service's value.");
  const clear = h("button", { type: "reset" }, "Clear all");
  return { element: h("form.settings", { onsubmit: (event) => event.preventDefault() }, about, children, clear), read };
}

/** Follows a `$ref`, and reads "this or null" as "this". */
function resolved(schema, root) {
  const options = schema.anyOf?.filter((option) => option.type !== "null");
  const only = options?.length === 1 ? options[0] : schema;
  return { ...root.$defs?.[only.$ref?.split("/").pop()], ...only, ...schema };
}

function section(schema, root, depth) {
  const parts = Object.entries(schema.properties ?? {}).map(([name, each]) => [
    name,
    part(name, resolved(each, root), root, depth),
  ]);
  const read = () => {
    const given = parts.map(([name, each]) => [name, each.read()]).filter(([, value]) => value !== undefined);
    return given.length ? Object.fromEntries(given) : undefined;
  };
  return { children: parts.map(([, each]) => each.element), read };
}

function part(name, schema, root, depth) {
  const label = words(name);
  if (schema.properties && depth < MAX_DEPTH) {
    const { children, read } = section(schema, root, depth + 1);
    return { element: h("fieldset", h("legend", label), children), read };
  }
  const { control, parse, hint } = editor(name, schema);
  const read = () => {
    if (!control.checkValidity()) throw new Error(`The setting \`${name}\`: ${control.validationMessage}`);
    return control.value.trim() ? parse(control.value, `The setting \`${name}\``) : undefined;
  };
  return {
    element: field(label, control, [schema.description, hint, defaultOf(schema)].filter(Boolean).join(" ")),
    read,
  };
}

function editor(name, schema) {
  const choices = schema.enum ?? (schema.type === "boolean" ? [true, false] : null);
  const placeholder = INHERITED;
  if (choices) {
    const options = choices.map((choice, at) => h("option", { value: at }, String(choice)));
    return { control: h("select", h("option", { value: "" }, INHERITED), options), parse: (at) => choices[at] };
  }
  if (schema.type === "integer" || schema.type === "number") {
    const limits = { min: schema.minimum, max: schema.maximum, step: schema.type === "integer" ? 1 : "any" };
    return { control: h("input", { type: "number", placeholder, ...limits }), parse: Number };
  }
  if (schema.type === "string") {
    const isLong = /prompt|instruction|template/.test(name);
    return {
      control: h(isLong ? "textarea" : "input", { placeholder, rows: isLong && 4, maxlength: schema.maxLength }),
      parse: String,
    };
  }
  if (schema.type === "array" && schema.items?.type === "string") {
    const parse = (text) =>
      text.trim() === "[]"
        ? []
        : text
            .split("\n")
            .map((line) => line.trim())
            .filter(Boolean);
    return { control: h("textarea.mono", { placeholder, rows: 2 }), parse, hint: "One a line, or [] for none." };
  }
  return { control: h("textarea.mono", { placeholder, rows: 2 }), parse: parseJson, hint: "JSON." };
}

function defaultOf(schema) {
  const isShort = ["number", "boolean"].includes(typeof schema.default) || (schema.enum && schema.default);
  return isShort && `Default: ${schema.default}.`;
}
