// The names and values beside the diagram's elements: the most important first, and only where there is room.

import { colour } from "gridloop/dom.js";
import { quantity } from "gridloop/format.js";
import { isTransformer, label } from "gridloop/grid.js";

const MAX_URGENT = 12;
/** With more buses in sight, those in a normal state have no label. */
const MAX_BUSES = 70;
const LONGEST_NAME = 26;
const DEVICES = { sgen: "inv.", storage: "bat.", gen: "gen." };

/** `view` has the diagram's `width` and `height`, and `pixelOf` an element. Gives marks in pixels. */
export function labelsOf(grid, snapshot, { selected, areas, view, size, unit }) {
  // A device is marked at its bus.
  if (selected && !selected.isBranch && !selected.branch) selected = grid.buses[selected.buses[0]];
  const isInside = ([x, y]) => x > 0 && y > 0 && x < view.width && y < view.height;
  const visible = (elements) => elements.filter((element) => isInside(view.pixelOf(element)));
  const stateOf = (element) =>
    element.table === "bus" ? snapshot.voltages[element.row] : element.isBranch ? snapshot.loading(element) : {};
  const isUrgent = (element) => ["over", "under"].includes(stateOf(element).state);
  const worst = (elements) =>
    elements
      .filter(isUrgent)
      .sort((a, b) => Math.abs(stateOf(b).share) - Math.abs(stateOf(a).share))
      .slice(0, MAX_URGENT / 2);
  const [buses, branches] = [visible(grid.buses), visible(grid.branches)];
  const isSparse = buses.length <= MAX_BUSES;
  const sources = grid.sources.map((source) => grid.buses[source.buses[0]]).filter(Boolean);
  const isLarge = (element) =>
    element === selected || isUrgent(element) || element.isBranch || sources.includes(element);
  const wanted = new Set([
    ...visible(selected ? [selected] : []),
    ...worst(branches),
    ...worst(buses),
    ...visible(sources).slice(0, MAX_URGENT),
    ...(isSparse ? [...branches.filter(isTransformer), ...buses] : []),
  ]);

  const font = 0.8 * unit;
  const marked = [
    ...buses,
    ...branches.filter((branch) => isTransformer(branch) || ["open", "over"].includes(stateOf(branch).state)),
  ];
  const taken = isSparse ? marked.map(view.pixelOf).map(([x, y]) => [x - size / 2, y - size / 2, size, size]) : [];
  const isFree = ([x, y, width, height]) =>
    isInside([x, y]) &&
    isInside([x + width, y + height]) &&
    !taken.some(([u, v, w, h]) => x < u + w && u < x + width && y < v + h && v < y + height);
  const dots = isSparse
    ? branches.flatMap(({ buses: ends }) => along(...ends.map((bus) => view.pixelOf(grid.buses[bus]))))
    : [];
  const covered = ([x, y, width, height]) =>
    dots.filter(([u, v]) => u > x && u < x + width && v > y && v < y + height).length;
  const marks = [];
  for (const element of wanted) {
    const name = label(element);
    const lines = [
      name.length > LONGEST_NAME ? `${name.slice(0, LONGEST_NAME - 1)}…` : name,
      valueOf(element, grid, snapshot, areas),
    ];
    const [width, height] = [0.56 * font * Math.max(...lines.map((line) => line.length)), 2.4 * font];
    const [[x, y], gap] = [
      view.pixelOf(element),
      (isLarge(element) ? 1.3 * Math.max(size, 0.6 * unit) : 0.7 * size) + 0.25 * unit,
    ];
    const [right, left, above, below] = [x + gap, x - gap - width, y - gap - height, y + gap];
    const corners = [
      [right, y - height / 2],
      [x - width / 2, above],
      [x - width / 2, below],
      [left, y - height / 2],
      [right, above],
      [right, below],
      [left, above],
      [left, below],
    ];
    const boxes = corners.map((corner) => [...corner, width, height]);
    const free = boxes.filter(isFree).sort((a, b) => covered(a) - covered(b));
    const box = free[0] ?? (marks.length ? null : boxes[x > view.width / 2 ? 3 : 0]);
    if (!box) continue;
    taken.push(box);
    const side = box[0] === right ? 0 : box[0] === left ? 2 : 1;
    marks.push({
      pixel: [box[0] + (side * width) / 2, box[1] + height / 2],
      text: lines.join("\n"),
      text_align: ["left", "center", "right"][side],
      text_color: colour(isUrgent(element) ? "alert" : element === selected ? "ink" : "muted"),
      text_font_style: isUrgent(element) || element === selected ? "bold" : "normal",
      text_font_size: `${font}px`,
    });
  }
  return marks;
}

/** Points on a line, which a label should not cover. */
const along = ([x0, y0], [x1, y1]) =>
  Array.from({ length: 16 }, (_, n) => [x0 + ((x1 - x0) * n) / 15, y0 + ((y1 - y0) * n) / 15]);

function valueOf(element, grid, snapshot, areas) {
  if (element.table !== "bus") return snapshot.words(element).replace(/^(loading |in service|no values)/, "");
  const { value } = snapshot.voltages[element.row];
  const devices = new Set(grid.at[element.row].map(({ table }) => DEVICES[table]).filter(Boolean));
  const remark = areas ? `area ${areas[element.row]}` : [...devices].join(" ");
  return [Number.isNaN(value) ? snapshot.isSolved && snapshot.words(element) : quantity(value, "pu"), remark]
    .filter(Boolean)
    .join(" · ");
}
