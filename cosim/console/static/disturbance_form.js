// The dialog that injects a disturbance. Its settings are those of a scenario, and the run checks them.

import { openDialog } from "gridloop/acting.js";
import { fill, make } from "gridloop/dom.js";
import { label, noun } from "gridloop/grid.js";

const inWords = (kind) => kind.replaceAll("_", " ").replace(/^ev/, "EV").replace(/^./, (letter) => letter.toUpperCase());
const option = (value, text, isChosen = false) => make("option", { value, selected: isChosen ? "" : null }, text);
const line = (title, input, meaning) => make("label", {}, make("span", {}, title), input, make("small", {}, meaning));

/** Text that is a number or a truth value becomes one. */
const valueOf = (text) => ({ true: true, false: false })[text] ?? (Number.isFinite(Number(text)) ? Number(text) : text);

function inputOf({ name, choices, default: preset, required }) {
  if (!choices) return make("input", { name, placeholder: preset, required: required ? "" : null, autocomplete: "off" });
  return make("select", { name }, !required && preset === null && option("", "default"), choices.map((each) => option(each, `${each}`, each === preset)));
}

export function openDisturbanceForm({ explorer, session: { controls } }, operator) {
  document.querySelector("dialog.disturb")?.close();
  const [kinds, { element }] = [controls.disturbances, explorer.state];
  const names = Object.keys(kinds);
  const suiting = ["step", "outage", ...names].find((name) => kinds[name]?.targets.includes(element?.table)) ?? (kinds.step ? "step" : names[0]);
  const kind = make("select", { onchange: showKind }, names.map((name) => option(name, inWords(name), name === suiting)));
  const [target, index] = [make("select", { onchange: showTarget }), make("input", { autocomplete: "off", required: "", pattern: String.raw`\s*(all|\d+(\s*,\s*\d+)*)\s*` })];
  const [meaning, chosen, settings, refusal] = [make("span"), make("span"), make("div"), make("p", { class: "alert", hidden: "" })];
  const indices = () => (index.value.trim() === "all" ? null : index.value.split(",").map(Number));

  function showChosen() {
    const found = index.checkValidity() ? (indices() ?? []).map((each) => explorer.grid.find(target.value, each)) : [];
    fill(chosen, found.length && found.every(Boolean) ? found.map(label).join(", ") : "Indices with commas between them, or: all");
  }
  function showTarget() {
    index.value = element?.table === target.value ? element.index : ["price", "ext_grid"].includes(target.value) || /noise|clouds|wind/.test(kind.value) ? "all" : "";
    showChosen();
  }
  function showKind() {
    const { targets, fields, meaning: words } = kinds[kind.value];
    fill(meaning, words);
    fill(target, targets.map((table) => option(table, noun(table), table === element?.table)));
    fill(settings, fields.map((field) => line(field.name, inputOf(field), field.meaning)));
    refusal.hidden = true;
    showTarget();
  }
  index.addEventListener("input", showChosen);

  async function inject() {
    const given = [...settings.querySelectorAll("[name]")].filter(({ value }) => value.trim()).map(({ name, value }) => [name, valueOf(value.trim())]);
    const disturbance = { kind: kind.value, target: target.value, ...(indices() && { index: indices() }), ...Object.fromEntries(given) };
    const { done, text } = await operator.send(`Inject ${inWords(kind.value).toLowerCase()}`, { action: "disturb", disturbance }, true);
    fill(refusal, `✕ ${text}`);
    refusal.hidden = done;
    return done;
  }

  const armed = operator.isArmed && make("p", { class: "alert" }, "● Real devices are armed, and will follow.");
  const content = [line("Kind", kind, meaning), line("Acts on", target, ""), line("Index", index, chosen), settings, armed, refusal];
  showKind();
  openDialog("Inject a disturbance", content, "Inject", inject).classList.add("disturb");
}
