// Beside the chat: the version picker, and the chosen version's graph and settings.

import { fill, h } from "../dom.js";
import { empty } from "../ui/states.js";
import { GraphPanel } from "./graph_panel.js";
import { settingsForm } from "./settings.js";

export class Inspector {
  graph = new GraphPanel();
  #settings = h("div.slot.scrolling", { hidden: true });
  #form = null;
  #version = null;

  constructor(service) {
    this.service = service;
    const options = service.versions
      .toReversed()
      .map(({ version, retired }) => h("option", { value: version, disabled: retired }, version));
    const automatic = service.versions.some((each) => each.weight != null)
      ? "By weight"
      : `Default (${service.default})`;
    const onchange = () => this.#show(this.picker.value || service.default);
    this.picker = h("select", { "aria-label": "Version", onchange }, h("option", { value: "" }, automatic), options);
    const panels = { Graph: this.graph.element, Settings: this.#settings };
    this.element = h(
      "aside.inspector",
      { "aria-label": "Graph and settings" },
      h("header.bar", switcher(panels)),
      Object.values(panels),
    );
  }

  /** A thread keeps its version, so the picker then only shows it. */
  setThread(thread) {
    this.picker.disabled = Boolean(thread?.version);
    this.picker.title = thread?.version ? "A thread keeps its version. Start a new chat to pick another." : "";
    if (thread?.version) this.picker.value = thread.version;
    this.#show(this.picker.value || this.service.default);
  }

  /** What the user chose for the next run. It throws if a setting is wrong. */
  read() {
    return { version: (!this.picker.disabled && this.picker.value) || undefined, settings: this.#form?.read() };
  }

  #show(version) {
    if (version === this.#version) return;
    this.#version = version;
    this.graph.show(this.service, version);
    const schema = this.service.versions.find((each) => each.version === version)?.settings_schema;
    this.#form = schema && settingsForm(schema);
    fill(
      this.#settings,
      this.#form?.element ?? empty("versions", "No settings to show", "This replica does not have that version."),
    );
  }
}

function switcher(panels) {
  const choose = (chosen) => {
    for (const button of buttons) {
      button.ariaPressed = String(button.name === chosen);
      panels[button.name].hidden = button.name !== chosen;
    }
  };
  const buttons = Object.keys(panels).map((name) => h("button", { name, onclick: () => choose(name) }, name));
  choose(buttons[0].name);
  return h("div.tabs", buttons);
}
