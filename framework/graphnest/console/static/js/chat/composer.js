// Where the user types.

import { h } from "../dom.js";
import { icon } from "../ui/icons.js";
import { parseJson } from "../ui/json.js";
import { attempting } from "../ui/states.js";

/** `send(text, input)` and `stop()` may throw. A message that was refused goes back into the box. */
export function composer({ send, stop }) {
  const errors = h("div");
  const text = h("textarea", { rows: 1, "aria-label": "Message", placeholder: "Send a message", onkeydown });
  const asJson = h("input", { type: "checkbox" });
  const sendButton = h("button.primary", icon("send"), "Send");
  const stopButton = h(
    "button",
    { type: "button", hidden: true, onclick: attempting(errors, stop) },
    icon("stop"),
    "Stop",
  );
  const hint = h("small", "Enter sends, Shift+Enter adds a line");
  const controls = h("div.row", h("label.check", asJson, "JSON input"), hint, stopButton, sendButton);
  const form = h("form.composer", { onsubmit: attempting(errors, submit) }, errors, h("div.box", text, controls));

  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  }

  async function submit() {
    const content = text.value.trim();
    if (!content || sendButton.hidden) return;
    const input = asJson.checked ? parseJson(content, "The input") : { messages: [{ role: "user", content }] };
    text.value = "";
    text.focus();
    await send(content, input).catch((error) => {
      text.value ||= content;
      throw error;
    });
  }

  return {
    element: form,
    setBusy(isBusy) {
      if (!isBusy && document.activeElement === stopButton) text.focus();
      [sendButton.hidden, stopButton.hidden] = [isBusy, !isBusy];
    },
  };
}
