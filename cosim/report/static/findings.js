// The list of violations, alarms, disturbances and actions. A click on one goes to its element and its time.

import { byId, choice, fill, make } from "gridloop/dom.js";
import { count, number, quantity } from "gridloop/format.js";
import { fullLabel } from "gridloop/grid.js";

const GROUPS = { violation: "Violations", alarm: "Alarms", disturbance: "Disturbances", action: "Actions" };
const PAGE = 60;
/** By quantity: its unit, and its sign and name above the limit and below it. */
const VIOLATIONS = {
  vm_pu: ["pu", "▲ Overvoltage", "▼ Undervoltage"],
  loading_percent: ["%", "◆ Overload"],
  unbalance_percent: ["%", "◆ Unbalance"],
  p_mw: ["MW", "▲ Active power", "▼ Active power"],
  q_mvar: ["Mvar", "▲ Reactive power", "▼ Reactive power"],
  unserved_mw: ["MW", "✕ Load cut off"],
  diverged: ["", "✕ No solution"],
};

/** An item's `title`, its `phase` and `value` if it is a violation, and its `detail`. */
export function wordsOf(item) {
  if (item.group !== "violation")
    return {
      title: item.kind.replaceAll("_", " ").replace(/^./, (letter) => letter.toUpperCase()),
      detail: item.detail,
    };
  const [unit, above, below] = VIOLATIONS[item.quantity] ?? ["", item.quantity];
  const phase = item.phase ? (item.phase === "n" ? ", neutral" : `, phase ${item.phase}`) : "";
  const hasLimit = !["unserved_mw", "diverged"].includes(item.quantity);
  return {
    title: (item.worst < item.limit && below) || above,
    phase,
    value: item.worst === null ? "" : quantity(item.worst, unit),
    detail: hasLimit ? `limit ${unit === "%" ? `${number(item.limit)} %` : quantity(item.limit, unit)}` : "",
  };
}

/** Such as "trafo 0 (Substation)", or "every sgen". */
export function subjectOf({ target, index, count: elements }, grid) {
  if (elements > 1) return `${number(elements, 0)} × ${target}`;
  if (index === null) return !target || target === "grid" ? "" : target in grid.elements ? `every ${target}` : target;
  return fullLabel(grid.find(target, index) ?? { table: target, index });
}

export function openFindings(state, clock, grid, runs, goTo) {
  const present = () => Object.keys(GROUPS).filter((name) => runs[state.run].findings.totals[name]);
  let chosen = { group: null, inOrder: null, most: PAGE };
  const change = (values) => {
    chosen = { ...chosen, most: PAGE, ...values };
    show();
    if (!values.most) byId("items").scrollTop = 0;
  };
  const same = (a, b) =>
    a && ["group", "kind", "quantity", "phase", "target", "index", "first"].every((key) => a[key] === b[key]);

  function entry(item, inOrder) {
    const { title, phase = "", value, detail } = wordsOf(item);
    const lasts =
      item.end - item.first > 1 || item.group === "violation" ? `for ${clock.duration(item.end - item.first)}` : "";
    const others = !inOrder && item.episodes > 1 && `worst of ${count(item.episodes, "episode")}`;
    // A live list is replaced often, and a click whose press and release meet different buttons would be lost.
    const events = { onpointerdown: () => goTo(item), onclick: (event) => event.detail || goTo(item) };
    return make(
      "button",
      { class: `item ${item.group}`, "aria-current": Boolean(same(state.finding, item)), ...events },
      make("b", {}, make("span", {}, title), value && make("span", {}, value)),
      make("span", {}, subjectOf(item, grid) + phase),
      make("small", {}, [clock.time(item.step, false), lasts].filter(Boolean).join(" · ")),
      make("small", { class: "detail" }, [detail, others].filter(Boolean).join(" · ")),
    );
  }

  let shown = [];
  function show() {
    const { items, totals } = runs[state.run].findings;
    const group = chosen.group ?? present()[0] ?? "violation";
    const isViolation = group === "violation";
    const inOrder = chosen.inOrder ?? Boolean(runs[state.run].isLive);
    const all = items.filter((item) => item.group === group);
    const listed = !isViolation
      ? all
      : inOrder
        ? all.toSorted((a, b) => a.first - b.first)
        : all.toSorted((a, b) => !a.episodes - !b.episodes);
    if (runs[state.run].isLive && (!isViolation || inOrder)) listed.reverse();
    shown = listed.slice(0, chosen.most);
    const tabs = Object.entries(GROUPS).map(([name, title]) => [
      name,
      [
        title,
        make("small", {}, (totals[name] ?? 0).toLocaleString("en-US", { notation: "compact", maximumFractionDigits: 0 })),
      ],
    ]);
    fill(
      byId("groups"),
      choice(tabs, group, (name) => change({ group: name })),
    );
    const orders = [
      [false, "Worst first"],
      [true, "By time"],
    ];
    fill(
      byId("order"),
      isViolation && all.length > 0 && choice(orders, inOrder, (value) => change({ inOrder: value })),
    );
    const table = isViolation ? "violations" : "events";
    fill(
      byId("items"),
      shown.map((item) => entry(item, inOrder)),
      listed.length > chosen.most &&
        make("button", { class: "more", onclick: () => change({ most: chosen.most + 5 * PAGE }) }, "Show more"),
      !all.length && make("p", {}, `No ${GROUPS[group].toLowerCase()}.`),
      all.length < totals[group] &&
        make(
          "p",
          {},
          `The page has ${number(all.length, 0)} of ${number(totals[group], 0)}. The table "${table}" has all.`,
        ),
    );
  }
  state.on(["run", "revision"], show);
  state.on(["finding"], () =>
    shown.forEach((item, n) =>
      byId("items").children[n].setAttribute("aria-current", Boolean(same(state.finding, item))),
    ),
  );
  show();
}
