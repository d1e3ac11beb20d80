// Sends an operator's action to the run, and shows its reply.

import { ask } from "gridloop/connection.js";
import { fill, make } from "gridloop/dom.js";

/** A little longer than the server waits for the run. */
const REPLY_MS = 12_000;
const SHOWN_MS = 4000;

/** A dialog with a form, which leaves the page when it closes. `submit` returns whether it may close. */
export function openDialog(title, content, button, submit) {
  const onsubmit = async (event) => {
    event.preventDefault();
    if (await submit()) dialog.close();
  };
  const buttons = [make("button", { type: "button", onclick: () => dialog.close() }, "Cancel"), make("button", { class: "primary" }, button)];
  const form = make("form", { onsubmit }, make("h2", {}, title), content, make("footer", {}, buttons));
  const dialog = make("dialog", { "aria-label": title, onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  // Not modal, as that would disable the emergency stop.
  dialog.show();
  dialog.addEventListener("keydown", ({ key }) => key === "Escape" && dialog.close());
  return dialog;
}

export class Operator {
  #reply = make("div", { id: "reply", role: "status", hidden: "" });
  #hiding = null;
  #question = null;

  constructor(live) {
    this.live = live;
    document.body.append(this.#reply);
  }

  get isArmed() {
    return Boolean(this.live.status?.realtime?.armed);
  }

  /** Sends an action at once. `words` say what it does. Gives the reply. A form shows a refusal itself. */
  async send(words, action, isFromForm = false) {
    let reply;
    try {
      reply = await ask("action", REPLY_MS, action);
    } catch (error) {
      reply = { done: false, text: error.isRefusal ? error.message : "The server does not answer, so it may not have arrived." };
    }
    if (reply.done || !isFromForm) this.#show(words, reply);
    return reply;
  }

  /** Sends an action that changes the grid. With armed devices, it asks for confirmation first. */
  async change(words, action) {
    if (!this.isArmed || (await this.confirms(words, "Real devices are armed, and will follow."))) await this.send(words, action);
  }

  /** Asks before an action. A new question cancels one that is still open. */
  confirms(words, why) {
    this.#question?.close();
    return new Promise((resolve) => {
      this.#question = openDialog(`${words}?`, make("p", {}, why), "Confirm", () => resolve(true) ?? true);
      this.#question.addEventListener("close", () => resolve(false));
    });
  }

  /** Shows the run's reply. A refusal stays visible until the operator closes it. */
  #show(words, { done, text }) {
    const hide = () => (this.#reply.hidden = true);
    const message = make("span", {}, make("b", {}, done ? `✓ ${words}. ` : `✕ Not done: ${words}. `), text.replace(/^\w+(?![\w.])/, (word) => word[0].toUpperCase() + word.slice(1)));
    fill(this.#reply, message, !done && make("button", { onclick: hide }, "Close"));
    Object.assign(this.#reply, { hidden: false, className: done ? "" : "refused" });
    clearTimeout(this.#hiding);
    if (done) this.#hiding = setTimeout(hide, SHOWN_MS);
  }
}
