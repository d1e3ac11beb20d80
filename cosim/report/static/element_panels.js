// The panels of one element: what it did, beside its limits and its set-points, and its controller's signals.

import { label } from "gridloop/grid.js";
import { ofPhase, PHASES } from "gridloop/snapshot.js";

const COLOURS = ["blue", "orange", "green", "purple", "sky", "brown"];
const ACTIVE = "Active power";
const REACTIVE = "Reactive power";
/** By column: the title of its panel and the label of its curve. Any other column is its own title. */
const COLUMNS = {
  loading_percent: ["Loading"],
  speed_pu: ["Rotor speed"],
  delta_degree: ["Rotor angle from the mean"],
  p_mw: [ACTIVE, "actual"],
  p_available_mw: [ACTIVE, "available"],
  p_demand_mw: [ACTIVE, "demand"],
  p_from_mw: [ACTIVE, "in at its from bus"],
  p_hv_mw: [ACTIVE, "in at its high-voltage side"],
  q_mvar: [REACTIVE, "actual"],
  q_from_mvar: [REACTIVE, "in at its from bus"],
  q_hv_mvar: [REACTIVE, "in at its high-voltage side"],
  soc_percent: ["State of charge"],
  temperature_c: ["Indoor temperature"],
  vm_pu: ["Voltage"],
  unbalance_percent: ["Voltage unbalance"],
  tap_pos: ["Tap position"],
  closed: ["Closed (1) or open (0)"],
  in_service: ["In service (1) or not (0)"],
  i_ka: ["Current"],
  i_n_ka: ["Current in the neutral"],
  pl_mw: ["Losses"],
  va_degree: ["Voltage angle"],
  value_eur_per_kwh: ["Value of stored energy"],
  deferred_mwh: ["Deferred energy"],
  uncharged_mwh: ["Energy lacking at departure"],
  outdoor_c: ["Outdoor temperature"],
  cop: ["Coefficient of performance"],
  exciter_pu: ["Signal to the exciter"],
  governor_pu: ["Signal to the governor"],
};
const REFERENCES = ["p_available_mw", "p_demand_mw"];
/** These have a panel only if they change. */
const STATES = ["in_service", "out_of_step", "short_circuit_share", "supplied_share"];
const SIGNS = { load: "consumption", sgen: "generation", gen: "generation", storage: "charging", ext_grid: "import" };

export function elementPanels(element, grid, about, run) {
  const { table, row } = element;
  const keys = new Set(run.keys);
  const phasesOf = (key) =>
    PHASES.map((phase) => [ofPhase(key, phase), `phase ${phase}`]).filter(([own]) => keys.has(own));
  const limitsOf = (each, column) =>
    ["min", "max"].map((side) => grid.fact(each, `${side}_${column}`)).filter((limit) => Math.abs(limit ?? 1e9) < 1e6);
  const own = run.keys.filter((key) => key.startsWith(`${table}.`));
  const ofPhases = new Set(own.flatMap(phasesOf).map(([key]) => key));
  const columns = own.filter((key) => !ofPhases.has(key)).map((key) => key.slice(table.length + 1));
  const panels = new Map();
  function add(title, unit, limits, ...curves) {
    if (!panels.has(title)) panels.set(title, { title, unit, limits, curves: [], from_zero: title === "Loading" });
    const panel = panels.get(title);
    for (const curve of curves)
      panel.curves.push({
        row,
        show: "range",
        compared: true,
        colour: COLOURS[panel.curves.length % COLOURS.length],
        ...curve,
      });
  }

  const voltage = () => {
    for (const bus of element.buses.map((each) => grid.buses[each]).filter(Boolean)) {
      const name = label(bus);
      const phases = element.buses.length > 1 ? [] : phasesOf("bus.vm_pu");
      const curves = phases.length ? phases : [["bus.vm_pu", table === "bus" ? "actual" : name]];
      const limits = [
        ...new Set(element.buses.flatMap((each) => (each < 0 ? [] : limitsOf(grid.buses[each], "vm_pu")))),
      ].sort();
      const title = table === "bus" ? "Voltage" : `Voltage at its ${element.buses.length > 1 ? "ends" : "bus"}`;
      add(title, "pu", limits, ...curves.map(([key, text]) => ({ key, row: bus.row, label: text })));
    }
  };
  for (const column of new Set([...Object.keys(COLUMNS), ...columns])) {
    if (column === "vm_pu") voltage();
    if (column === "vm_pu" && table === "bus") addDevices(add, grid.at[row], keys);
    if (!columns.includes(column) || (column === "vm_pu" && table === "bus")) continue;
    const key = `${table}.${column}`;
    const [name, text = "actual"] = COLUMNS[column] ?? [column];
    const title = name === ACTIVE && table in SIGNS ? `${name}, ${SIGNS[table]}` : name;
    const [unit, limits] = [
      about.units[key] ?? { p_mw: "MW", q_mvar: "Mvar" }[column] ?? "",
      limitsOf(element, column),
    ];
    const style = REFERENCES.includes(column) ? { colour: "grey", compared: false, reference: true } : {};
    add(title, unit, limits, { key, label: text, changing: STATES.includes(column), ...style });
    if (keys.has(`setpoint:${key}`)) {
      const words = key === "sgen.p_mw" ? "set-point (upper limit)" : "set-point";
      add(title, unit, limits, {
        key: `setpoint:${key}`,
        label: words,
        colour: "orange",
        compared: false,
        reference: true,
      });
    }
    add(
      `${name} of each phase`,
      unit,
      column === "loading_percent" ? limits : [],
      ...phasesOf(key).map(([each, words]) => ({ key: each, label: words })),
    );
  }
  for (const key of run.keys.filter((each) => each.startsWith(`signal:${table}.`)))
    add(key.slice("signal:".length), "", [], { key, label: "logged by its controller" });
  return [
    ...panels.values(),
    ...(element.isBranch || table === "bus" ? [] : agentPanels(run, run.areas[element.buses[0]])),
  ];
}

/** The power of the first devices at a bus. */
function addDevices(add, elements, keys) {
  for (const { table, row, index } of elements
    .filter((each) => each.table in SIGNS && keys.has(`${each.table}.p_mw`))
    .slice(0, COLOURS.length))
    add("Active power of its devices", "MW", [], {
      key: `${table}.p_mw`,
      row,
      label: `${table} ${index}, ${SIGNS[table]}`,
      compared: table !== "load",
    });
}

/** The signals that an agent has logged for its whole area. */
function agentPanels(run, agent) {
  const panels = run.views.find((view) => view.title === "Controller")?.panels ?? [];
  return panels.map((panel) => ({
    ...panel,
    title: `${panel.title}, of agent ${agent}`,
    curves: panel.curves.filter((curve) => curve.agent === agent),
  }));
}
