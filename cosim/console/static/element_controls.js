// What an operator can do to the chosen element: trip it, operate its switches, move its tap, or override a set-point.

import { byId, fill, make } from "gridloop/dom.js";
import { fittingUnit, number, quantity } from "gridloop/format.js";
import { identifier, label } from "gridloop/grid.js";
import { renew } from "gridloop/renewing.js";

const NAMES = { p_mw: ["Active power", "MW"], q_mvar: ["Reactive power", "Mvar"], vm_pu: ["Voltage", "pu"] };
/** These set-points have controls of their own, and so get no field for a typed value. */
const NOT_TYPED = /\.(in_service|closed|tap_pos)$/;

/** What an override such as `sgen.2.q_mvar` holds, in words. */
export function overrideWords(name, value) {
  const column = name.split(".")[2];
  if (column === "closed" || column === "in_service") return value ? "held closed" : "held open";
  if (column === "tap_pos") return `tap held at ${number(value)}`;
  const [title, unit] = NAMES[column] ?? [column, ""];
  return `${title.toLowerCase()} held at ${quantity(value, unit)}`;
}

export function openElementControls({ live, explorer, session: { controls } }, operator) {
  const { grid, state } = explorer;
  const takes = (key, { index }) => controls.setpoints[key]?.index.includes(index);
  const button = (text, words, action, more = {}) => make("button", { type: "button", onclick: () => operator.change(words, action), ...more }, text);
  /** The parts of the controls that follow the status, each with the function that gives its content. */
  let changing = [];
  const following = (content) => {
    changing.push([make("span", { class: "bar" }), content]);
    return changing.at(-1)[0];
  };
  const held = (name, element) =>
    following(({ overrides }) => name in overrides && [make("b", {}, overrideWords(name, overrides[name]).replace(/.*(?=held)/, "")), button("Release", `Release ${label(element)}`, { action: "release", quantity: name })]);
  const row = (title, ...content) => [make("dt", {}, title), make("dd", {}, ...content)];

  function tripRow(element) {
    const [{ table: target, index }, name] = [element, label(element)];
    const content = ({ tripped }) =>
      tripped.includes(`${target}.${index}`)
        ? [make("b", {}, "tripped"), button("Restore", `Restore ${name}`, { action: "restore", target, index })]
        : button("Trip", `Trip ${name}`, { action: "trip", target, index }, { class: "danger", title: "Take it out of service" });
    return row("Protection", following(content));
  }

  function switchRow(element, isOwn) {
    const [{ index }, name, bus] = [element, label(element), grid.buses[element.buses[0]]];
    const move = (text, closed) => button(text, `${text} ${name}`, { action: "switch", index, closed }, { "aria-label": `${text} ${identifier(element)}` });
    const buttons = make("span", { class: "choice" }, move("Open", false), move("Close", true));
    const position = following(() => make("b", { class: "state" }, state.following && state.snapshot ? state.snapshot.words(element) : ""));
    return row(isOwn ? "Switch" : `Switch ${index}`, position, buttons, !isOwn && bus && make("small", {}, `at ${label(bus)}`), held(`switch.${index}.closed`, element));
  }

  const form = (onsubmit, ...content) => make("form", { class: "bar", onsubmit: (event) => event.preventDefault() ?? onsubmit() }, ...content);

  function tapRow(element) {
    const [min, max] = controls.taps[element.index];
    const input = make("input", { type: "number", min, max, step: 1, required: "", "aria-label": "Tap position" });
    const move = () => operator.change(`Move the tap of ${label(element)} to ${input.value}`, { action: "tap", index: element.index, position: input.valueAsNumber });
    const position = following(() => make("b", { class: "state" }, state.following ? `at ${number(state.snapshot?.value(element, "tap_pos"))}` : ""));
    return row("Tap", position, form(move, input, make("small", {}, `${number(min)} to ${number(max)}`), make("button", {}, "Move tap")), held(`trafo.${element.index}.tap_pos`, element));
  }

  function setpointRow(element, key) {
    const [column, { unit: base = "", meaning }] = [key.split(".")[1], controls.setpoints[key]];
    const [title, name] = [NAMES[column]?.[0] ?? column, `${element.table}.${element.index}.${column}`];
    const isLowVoltage = grid.buses[element.buses[0]] && grid.fact(grid.buses[element.buses[0]], "vn_kv") <= 1;
    const [unit, factor] = fittingUnit(base, grid.fact(element, "sn_mva") ?? (isLowVoltage ? 0 : Infinity));
    const input = make("input", { type: "number", step: "any", required: "", title: meaning, "aria-label": `${title}, ${unit}` });
    const override = () => operator.change(`Hold ${title.toLowerCase()} of ${label(element)} at ${input.value} ${unit}`.trim(), { action: "override", quantity: name, value: input.valueAsNumber / factor });
    const button = make("button", { "aria-label": `Override ${title.toLowerCase()}` }, "Override");
    return row(title, form(override, input, make("span", { class: "unit" }, unit), button), held(name, element), make("small", {}, meaning?.replace(/^\w+ power; /, "")));
  }

  function rowsOf(element) {
    const { table, index } = element;
    const couplers = table === "bus" ? grid.at[element.row].filter((each) => each.table === "switch" && each.isBranch) : [];
    const switches = table === "switch" ? [element] : (element.switches ?? couplers);
    const typed = Object.keys(controls.setpoints).filter((key) => key.startsWith(`${table}.`) && !NOT_TYPED.test(key) && takes(key, element));
    const hasIdleTap = table === "trafo" && !(index in controls.taps) && grid.fact(element, "tap_max") > grid.fact(element, "tap_min");
    return [
      controls.trips[table]?.includes(index) && tripRow(element),
      ...switches.filter((each) => takes("switch.closed", each)).map((each) => switchRow(each, each === element)),
      table === "trafo" && index in controls.taps && tapRow(element),
      hasIdleTap && row("Tap", make("small", {}, "It is fixed, unless the scenario makes it controllable.")),
      ...typed.map((key) => setpointRow(element, key)),
    ].filter(Boolean);
  }

  function showStatus() {
    for (const [element, content] of live.status ? changing : []) renew(element, content(live.status));
  }
  function show() {
    changing = [];
    const rows = state.element && !live.ending ? rowsOf(state.element) : [];
    fill(byId("actions"), rows.length > 0 && make("dl", { "aria-label": "Operate" }, rows));
    showStatus();
  }
  state.on(["element"], show);
  live.on(["ending"], show);
  live.on(["status"], showStatus);
  state.on(["snapshot"], showStatus);
  show();
}
