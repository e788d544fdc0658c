// A question that the graph asked with `interrupt()`.

import { h } from "../dom.js";
import { jsonView, parseJson } from "../ui/json.js";
import { badge, disclosure, field } from "../ui/parts.js";
import { attempting } from "../ui/states.js";

export function interruptCard({ id, value, response_schema: schema }, resume) {
  const text = h("textarea", { rows: 2, required: true });
  const asJson = h("input", { type: "checkbox", checked: Boolean(schema) && schema.type !== "string" });
  const errors = h("div");
  const onsubmit = attempting(errors, () =>
    resume({ [id]: asJson.checked ? parseJson(text.value, "The answer") : text.value }),
  );
  return h(
    "form.card.interrupt",
    { onsubmit },
    h("header", h("h2", "The graph asks"), badge("waiting")),
    h(
      "div.body",
      typeof value === "string" ? h("p.question", value) : jsonView(value),
      schema && disclosure("details", "The answer's schema", () => jsonView(schema)),
      field("Your answer", text),
      h("div.row", h("button.primary", "Answer"), h("label.check", asJson, "Send as JSON")),
      errors,
    ),
  );
}
