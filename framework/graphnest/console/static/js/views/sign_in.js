// Asks for a credential, and keeps it only once the service has accepted it.

import { get } from "../api.js";
import { h } from "../dom.js";
import { session } from "../session.js";
import { logo } from "../ui/icons.js";
import { field } from "../ui/parts.js";
import { attempting, problem } from "../ui/states.js";

/** `refusal` says why the stored credential no longer works. */
export function signInView(refusal) {
  const input = h("input", { type: "password", required: true, autocomplete: "off" });
  const errors = h("div", refusal && problem(refusal));
  const onsubmit = attempting(errors, async () => {
    const credential = input.value.trim().replace(/^Bearer /i, "");
    if (!credential) throw new Error("Paste an API key or a token.");
    await get("info", {}, { credential, asOperator: true });
    session.signIn(credential);
  });
  return h(
    "main.sign-in",
    h(
      "form.card",
      { onsubmit },
      logo(),
      h("h1", "Sign in to the console"),
      h("p.muted", "An API key signs you in as the operator, and a JWT as its user."),
      field("API key or token", input, "It is kept in this tab only, until you close it or sign out."),
      errors,
      h("button.primary", "Sign in"),
    ),
  );
}
