// Why an element is in its state: the devices whose power passes through it, and the disturbances under way.

import { make } from "gridloop/dom.js";
import { subjectOf, wordsOf } from "gridloop/findings.js";
import { quantity } from "gridloop/format.js";
import { isTransformer } from "gridloop/grid.js";

const MAX_NAMED = 3;
const NEAR_BRANCHES = 2;
/** By table: 1 if its positive power is generation, and what its sum is called. */
const DEVICES = {
  sgen: [1, "inverters"],
  gen: [1, "generators"],
  load: [-1, "load"],
  storage: [-1, "batteries charging"],
};

/** Rows of a heading and its content. `link` makes a button that goes to an element. */
export function causesOf(element, grid, snapshot, findings, link) {
  const rows = [];
  const bus = element.buses[0];
  if (snapshot.end - snapshot.first > 1)
    rows.push(["Downsampled", 'This time has only ranges here. The command "gridloop view" shows each step.']);
  else if (snapshot.isSolved && element.buses.every((each) => snapshot.voltages[each]?.state === "dead")) {
    const island = grid.walk([bus], snapshot.isClosed);
    const open = new Set(
      [...island.keys()].flatMap((each) => grid.at[each]).filter((each) => each.isBranch && !snapshot.isClosed(each)),
    );
    if (open.size)
      rows.push([
        "Cut off by",
        [...open].slice(0, 2 * MAX_NAMED).map((branch) => link(branch, snapshot.words(branch))),
      ]);
  } else if (snapshot.isSolved && (element.table === "bus" || (element.isBranch && snapshot.isClosed(element)))) {
    rows.push(...powers(...regionOf(element, grid, snapshot), grid, snapshot, link));
  }
  const since = Math.min(snapshot.first, (findings.steps ?? Infinity) - 1); // A live run's findings may be a step behind.
  const underWay = findings.items.filter(
    (item) =>
      item.group !== "violation" &&
      !["cut_off", "opened", "closed"].includes(item.kind) &&
      item.first < snapshot.end &&
      item.end > since,
  );
  // The latest and those on this element come first. Noise that lasts for the whole run comes last.
  const isOwn = (item) => item.target === element.table && item.index === element.index;
  underWay.sort((a, b) => isOwn(b) - isOwn(a) || b.first - a.first);
  const words = [
    ...new Set(
      underWay.map((item) => [wordsOf(item).title.toLowerCase(), subjectOf(item, grid)].filter(Boolean).join(" at ")),
    ),
  ];
  const more = words.length > MAX_NAMED ? `; and ${words.length - MAX_NAMED} more` : "";
  if (words.length) rows.push(["Under way", words.slice(0, MAX_NAMED).join("; ") + more]);
  return rows;
}

/** The buses whose devices bear on an element, and a heading that says how. */
function regionOf(element, grid, snapshot) {
  const sources = grid.sources.filter((source) => snapshot.isOn(source)).map((source) => source.buses[0]);
  const supplied = grid.walk(sources, snapshot.isClosed);
  const behind = (branch) => {
    const others = grid.walk(sources, (each) => each !== branch && snapshot.isClosed(each));
    return [...supplied.keys()].filter((bus) => !others.has(bus));
  };
  let head = element.isBranch ? element : null;
  // A bus's feeder begins with the first line after its transformer.
  for (let way = supplied.get(element.row); !element.isBranch && way?.branch; way = supplied.get(way.from)) {
    if (way.branch.table === "line" || (isTransformer(way.branch) && !head)) head = way.branch;
    if (isTransformer(way.branch)) break;
  }
  let buses = head ? behind(head) : [];
  if (buses.length) return [element.isBranch ? "Behind it" : "On its feeder", buses];
  if (head && isTransformer(head)) {
    buses = [
      ...grid
        .walk(
          head.buses.slice(1),
          (each, from) => snapshot.isClosed(each) && (!isTransformer(each) || from === each.buses[0]),
        )
        .keys(),
    ];
    if (!buses.includes(head.buses[0])) return ["In the grid below", buses];
  }
  return ["Nearby", [...grid.walk(element.buses, snapshot.isClosed, NEAR_BRANCHES).keys()]];
}

function powers(heading, buses, grid, snapshot, link) {
  const devices = buses.flatMap((bus) => grid.at[bus]).filter(({ table }) => table in DEVICES);
  const power = (device) => snapshot.value(device, "p_mw") || 0;
  const fed = (device) => DEVICES[device.table][0] * power(device);
  const sum = (own, of) => own.reduce((total, device) => total + of(device), 0);
  const net = sum(devices, fed);
  const parts = Object.entries(DEVICES).flatMap(([table, [, name]]) => {
    const total = sum(
      devices.filter((device) => device.table === table),
      power,
    );
    const words =
      table === "storage" && total < 0
        ? `batteries discharging ${quantity(-total, "MW")}`
        : `${name} ${quantity(total, "MW")}`;
    return Math.abs(total) > 1e-6 ? [words] : [];
  });
  if (!parts.length) return [];
  const largest = devices
    .filter((device) => fed(device) * net > 0)
    .sort((a, b) => Math.abs(fed(b)) - Math.abs(fed(a)))
    .slice(0, MAX_NAMED);
  return [
    [
      heading,
      [
        make("b", {}, `Net ${net > 0 ? "generation" : "consumption"} ${quantity(Math.abs(net), "MW")}`),
        `: ${parts.join(", ")}`,
      ],
    ],
    ["Largest", largest.map((device) => link(device, quantity(Math.abs(fed(device)), "MW")))],
  ];
}
