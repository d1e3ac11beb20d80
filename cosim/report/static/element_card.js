// The card above an element's traces: what it is, how it is doing at the chosen time, and why.

import { causesOf } from "gridloop/causes.js";
import { byId, fill, make } from "gridloop/dom.js";
import { number, quantity } from "gridloop/format.js";
import { identifier, label, noun } from "gridloop/grid.js";

const MAX_CONNECTED = 14;

function ratings(element, grid) {
  const fact = (column) => grid.fact(element, column);
  const words = [
    fact("vn_kv") && `${number(fact("vn_kv"))} kV`,
    fact("vn_hv_kv") && `${number(fact("vn_hv_kv"))}/${number(fact("vn_lv_kv"))} kV`,
    fact("sn_mva") && quantity(fact("sn_mva"), "MVA"),
    fact("max_e_mwh") && quantity(fact("max_e_mwh"), "MWh"),
    fact("length_km") && `${number(fact("length_km"))} km`,
    fact("max_i_ka") && fact("max_i_ka") < 100 && quantity(fact("max_i_ka"), "kA"),
  ];
  return words.filter(Boolean);
}

function connected(element, grid) {
  if (element.table === "bus")
    return grid.at[element.row]
      .filter((each) => !each.branch)
      .sort((a, b) => Boolean(a.isBranch) - Boolean(b.isBranch));
  return [...element.buses.map((bus) => grid.buses[bus]), element.branch, ...(element.switches ?? [])].filter(Boolean);
}

export function openElementCard(state, clock, grid, runs, goTo) {
  const link = (element, remark) => {
    const events = { onpointerdown: () => goTo(element), onclick: (event) => event.detail || goTo(element) };
    return make(
      "button",
      { class: "link", title: label(element), ...events },
      remark ? `${label(element)}: ${remark}` : identifier(element),
    );
  };
  const row = ([heading, content]) => [make("dt", {}, heading), make("dd", {}, content)];

  function showElement() {
    const { element } = state;
    byId("card").hidden = !element || state.view !== null;
    if (!element) return;
    const kind = noun(element.table) === element.table ? [] : [noun(element.table)];
    fill(
      byId("element"),
      make("h2", {}, label(element)),
      make("small", {}, [identifier(element), ...kind, ...ratings(element, grid)].join(" · ")),
    );
    showState();
  }
  function showState() {
    const { element, snapshot, run } = state;
    if (byId("card").hidden || !snapshot) return;
    const words = snapshot.words(element);
    const isBad = /over|under|no supply/.test(words);
    const rows = [
      [clock.time(snapshot.first, false), make("b", { class: isBad ? "bad" : null }, words)],
      ...causesOf(element, grid, snapshot, runs[run].findings, link),
      [
        "Connected to",
        connected(element, grid)
          .slice(0, MAX_CONNECTED)
          .map((each) => link(each)),
      ],
    ];
    fill(byId("causes"), rows.map(row));
  }
  state.on(["element", "view"], showElement);
  state.on(["snapshot"], showState);
}
