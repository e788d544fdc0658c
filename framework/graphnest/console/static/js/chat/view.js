// The chat page: it joins a conversation to what shows it.

import { fill, h } from "../dom.js";
import { go, link, remember } from "../links.js";
import { icon } from "../ui/icons.js";
import { empty, problem } from "../ui/states.js";
import { composer } from "./composer.js";
import { Conversation } from "./conversation.js";
import { Inspector } from "./inspector.js";
import { LiveTurn } from "./live.js";
import { transcript } from "./transcript.js";

const NEAR_THE_END_PIXELS = 80;

export async function chatView({ params, service, signal }) {
  if (!service.default) {
    const services = h("a", { href: link("services") }, "See what it offers.");
    return empty("chat", "This service has no graph", "There is nothing to chat with. ", services);
  }
  const chat = new Chat(service, params.thread, signal);
  await chat.conversation.open();
  return chat.element;
}

class Chat {
  #title = h("h1", "New chat");
  #stored = h("div.turn");
  #live = new LiveTurn();

  constructor(service, threadId, signal) {
    this.conversation = new Conversation(service.name, threadId, this, signal);
    this.inspector = new Inspector(service);
    this.composer = composer({ send: (text, input) => this.#send(text, input), stop: () => this.conversation.stop() });
    this.welcome = empty(
      "chat",
      `Talk to ${service.name}`,
      "Send a message. The answer streams here, and the graph lights up as it runs.",
    );
    this.log = following(h("div.messages", this.#stored, this.#live.element), signal);
    const fresh = h("button", { onclick: () => go("chat") }, icon("plus"), "New chat");
    const bar = h("header.bar", this.#title, this.inspector.picker, fresh);
    this.element = h(
      "div.chat",
      h("section.conversation", bar, this.log.element, this.composer.element),
      this.inspector.element,
    );
  }

  changed() {
    const { thread } = this.conversation;
    const resume = (answers) => this.conversation.start({ command: { resume: answers } });
    if (thread) this.#title.textContent = thread.metadata.title ?? thread.thread_id;
    this.#keepFocus();
    fill(this.#stored, thread ? transcript(this.conversation, resume) : this.welcome);
    this.inspector.setThread(thread);
    this.#idle();
  }

  started() {
    this.#keepFocus();
    for (const form of this.#stored.querySelectorAll("form")) form.inert = true;
    this.log.follow();
    this.#live.begin(this.conversation.messages);
    this.inspector.graph.begin();
    this.composer.setBusy(true);
    this.log.element.ariaBusy = "true";
  }

  event = (name, data) => {
    this.#live.take(name, data);
    if (data.node) this.inspector.graph.speaking(data.node);
  };

  task = (data) => this.inspector.graph.task(data);

  failed(error) {
    const again = h("button", { onclick: () => this.conversation.refresh() }, "Reload the thread");
    this.#stored.append(problem(error), again);
    this.#idle();
  }

  /** A control that is about to go would drop the keyboard's place. */
  #keepFocus() {
    if (this.#stored.contains(document.activeElement)) this.log.element.focus();
  }

  #idle() {
    this.#live.clear();
    this.inspector.graph.end();
    this.composer.setBusy(false);
    this.log.element.ariaBusy = null;
  }

  async #send(title, input) {
    const choices = this.inspector.read();
    this.welcome.remove();
    this.#live.say(title);
    this.log.follow();
    try {
      await this.conversation.start({ input }, { title, ...choices });
    } catch (error) {
      this.#live.say(null);
      throw error;
    }
    if (!this.conversation.signal.aborted) remember("chat", { thread: this.conversation.threadId });
  }
}

/** A scrolling log that stays at its end as `content` grows, unless the user has scrolled up or opened something. */
function following(content, signal) {
  let [isFollowing, lastTop] = [true, 0];
  const onscroll = () => {
    const isAtEnd = element.scrollHeight - element.scrollTop - element.clientHeight < NEAR_THE_END_PIXELS;
    isFollowing = isAtEnd || (isFollowing && element.scrollTop >= lastTop);
    lastTop = element.scrollTop;
  };
  const onclick = ({ target }) => {
    if (target.closest("summary")) isFollowing = false;
  };
  const element = h("div.log", { role: "log", "aria-label": "Conversation", tabindex: 0, onscroll, onclick }, content);
  const observer = new ResizeObserver(() => isFollowing && (element.scrollTop = element.scrollHeight));
  observer.observe(content);
  signal.addEventListener("abort", () => observer.disconnect());
  return { element, follow: () => (isFollowing = true) };
}
