// The operator's buttons for the whole run, and the list of what they have put in force.

import { Operator } from "gridloop/acting.js";
import { openDisturbanceForm } from "gridloop/disturbance_form.js";
import { byId, make } from "gridloop/dom.js";
import { openElementControls, overrideWords } from "gridloop/element_controls.js";
import { count, number } from "gridloop/format.js";
import { identifier, label } from "gridloop/grid.js";
import { renew } from "gridloop/renewing.js";

const PACES = [1, 5, 20, 100];

export function openControls(page) {
  const { live, session } = page;
  const operator = session.controls && new Operator(live);
  openInForce(page, operator);
  if (!operator) return byId("desk").append(make("small", { id: "read-only" }, "Read-only"));
  openRunButtons(page, operator);
  openElementControls(page, operator);
}

function openRunButtons(page, operator) {
  const { live } = page;
  const buttons = make("div", { id: "run-buttons", class: "bar" });
  const estop = make("button", { id: "estop", hidden: "", title: "Trips all real devices at once", onclick: () => operator.send("Emergency stop", { action: "estop" }) }, "Emergency stop");
  byId("desk").append(buttons, estop);

  const button = (text, title, onclick, isOn = true) => make("button", { title, onclick, disabled: isOn ? null : "" }, text);
  const sending = (words, action) => () => operator.send(words, { action });
  const end = async () => (await operator.confirms("End the run", "It cannot be continued. Its finished steps are kept.")) && operator.send("End the run", { action: "stop" });
  function pace(chosen) {
    const option = (rate) => make("option", { value: rate ?? "", selected: rate === chosen ? "" : null }, rate ? `${number(rate)} ${rate === 1 ? "step" : "steps"}/s` : "Full speed");
    const onchange = ({ target }) => operator.send("Set the speed", { action: "pace", steps_per_s: Number(target.value) || null });
    return make("select", { "aria-label": "Speed", onchange }, [...[...new Set([...PACES, chosen ?? 1])].sort((a, b) => a - b), null].map(option));
  }

  function show() {
    const { status, ending } = live;
    const isOn = Boolean(status) && !ending && status.phase !== "ended";
    const isPaused = status?.phase === "paused";
    estop.hidden = !isOn || !status.can_estop;
    renew(
      buttons,
      isOn && [
        make(
          "div",
          { class: "choice" },
          isPaused ? button("Resume", "Let the run go on", sending("Resume", "resume")) : button("Pause", status.can_pause ? "Hold the run" : "A run with armed devices cannot be paused", sending("Pause", "pause"), status.can_pause),
          status.can_pause && button("Step", "Make one step of a paused run", sending("Step", "step"), isPaused),
        ),
        !status.realtime && pace(status.steps_per_s),
        button("Disturb…", "Inject a disturbance", () => openDisturbanceForm(page, operator)),
        button("End run…", "End the run, and keep its results", end),
      ],
    );
  }
  live.on(["status", "ending"], show);
  show();
}

function openInForce({ live, explorer, isWall }, operator) {
  const { grid } = explorer;
  const elementOf = (name) => grid.find(...name.split("."));
  const named = (name) => (elementOf(name) ? label(elementOf(name)) : name);
  function entry(name, words, undo, action) {
    const element = elementOf(name);
    const subject = element ? make("button", { class: "link", title: identifier(element), onclick: () => explorer.select(element, true) }, label(element)) : name;
    return make("span", { class: "chip" }, subject, words, operator && make("button", { onclick: () => operator.change(`${undo} ${named(name)}`, action) }, undo));
  }
  function show() {
    const { tripped = [], overrides = {}, disturbances = [], pending = 0 } = (!live.ending && live.status) || {};
    const entries = [
      ...tripped.map((name) => entry(name, "tripped", "Restore", { action: "restore", target: name.split(".")[0], index: Number(name.split(".")[1]) })),
      ...Object.entries(overrides).map(([quantity, value]) => entry(quantity, overrideWords(quantity, value), "Release", { action: "release", quantity })),
      ...disturbances.map((name) => entry(name, "", "Clear", { action: "clear", name })),
    ];
    const waiting = pending > 0 && make("span", { class: "chip waiting" }, `${count(pending, "action waits", "actions wait")} for the next step`);
    // The row stays while it is empty, so that an action moves no button under the pointer.
    const hint = operator && !live.ending && !isWall && make("span", {}, "Nothing is in force. Click a line, a transformer or a bus, or search for a device, to operate it.");
    const content = entries.length > 0 || waiting ? [entries, waiting] : hint;
    renew(byId("in-force"), content && [make("b", {}, "Operator"), content]);
  }
  live.on(["status", "ending"], show);
  show();
}
