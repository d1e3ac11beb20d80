// How buses and branches look. Every state has its own shape, dash or width besides its colour.

import { colour } from "gridloop/dom.js";
import { isTransformer } from "gridloop/grid.js";
import { dashed } from "gridloop/plotting.js";

const AREA_COLOURS = ["blue", "orange", "green", "purple", "sky", "brown"];
const BUS_MARKERS = {
  normal: "circle",
  over: "triangle",
  under: "inverted_triangle",
  dead: "x",
  absent: "circle",
  unknown: "circle",
};
const SHADES = 20;

/** A function from 0...1 to the colours between those of the style sheet. */
function ramp(...names) {
  const stops = names.map((name) =>
    colour(name)
      .match(/\w\w/g)
      .map((digits) => parseInt(digits, 16)),
  );
  const shades = Array.from({ length: SHADES + 1 }, (_, shade) => {
    const place = (shade / SHADES) * (stops.length - 1);
    const below = Math.min(Math.floor(place), stops.length - 2);
    return `rgb(${stops[below].map((part, n) => Math.round(part + (stops[below + 1][n] - part) * (place - below)))})`;
  });
  return (share) => shades[Math.round(Math.min(Math.max(share, 0), 1) * SHADES)];
}

/** The straight pieces of a branch, each as [x0, y0, x1, y1]. Three windings meet in the middle. */
export function piecesOf({ buses }, xy) {
  const centre = middleOf(buses, xy);
  return buses.length > 2 ? buses.map((bus) => [...xy[bus], ...centre]) : [buses.flatMap((bus) => xy[bus])];
}

export const middleOf = (buses, xy) =>
  [0, 1].map((axis) => buses.reduce((sum, bus) => sum + xy[bus][axis], 0) / buses.length);

/** Where an element is marked. A branch's switch is near its own end. */
export function placeOf(element, xy) {
  return middleOf(
    element.branch ? [...element.branch.buses, ...element.buses, ...element.buses, ...element.buses] : element.buses,
    xy,
  );
}

export const segment = ([x0, y0, x1, y1], line_color, line_width, line_dash = []) => ({
  x0,
  y0,
  x1,
  y1,
  line_color,
  line_width,
  line_dash,
});

/** The segments and the markers of a snapshot. `size` is a bus's diameter in pixels, and `unit` is 1 rem. */
export function marksOf(grid, snapshot, xy, size, unit) {
  const [ink, paper, dead, alert] = ["ink", "paper", "dead", "alert"].map(colour);
  const [ofVoltage, ofLoading] = [
    ramp("voltage-low", "voltage-middle", "voltage-high"),
    ramp("loading-none", "loading-half", "loading-full"),
  ];
  const [segments, markers, urgent] = [[], [], []];
  const marker = (
    [x, y],
    shape,
    diameter,
    fill_color,
    line_color = ink,
    line_width = Math.min(diameter / 11, unit / 9),
  ) => {
    return { x, y, marker: shape, size: diameter, fill_color, line_color, line_width };
  };
  const [openDash, deadDash] = [dashed([4, 4], unit), dashed([1, 3], unit)];
  const large = Math.max(size, 0.6 * unit);
  for (const branch of grid.branches) {
    const { state, share } = snapshot.loading(branch);
    const thin = Math.max(size / 7, 0.8);
    const style = {
      normal: [ofLoading(share), thin * (1 + 1.8 * Math.min(share, 1))],
      over: [alert, Math.max(thin * 4, 0.22 * unit)],
      open: [ink, thin, openDash],
      dead: [dead, thin, deadDash],
    }[state];
    for (const piece of piecesOf(branch, xy)) segments.push(segment(piece, ...style));
    const middle = middleOf(branch.buses, xy);
    if (state === "over") urgent.push(marker(middle, "diamond", 2.1 * large, alert));
    else if (isTransformer(branch))
      markers.push(
        marker(middle, "circle_cross", 1.4 * Math.max(size, 0.4 * unit), state === "normal" ? style[0] : paper),
      );
    if (state === "open") {
      const places = snapshot.isOn(branch)
        ? branch.switches.filter((each) => !snapshot.isOn(each)).map((each) => placeOf(each, xy))
        : [middle];
      urgent.push(...places.map((place) => marker(place, "square", Math.max(0.8 * size, 0.35 * unit), paper)));
    }
  }
  for (const source of grid.sources)
    if (xy[source.buses[0]]) markers.push(marker(xy[source.buses[0]], "square_cross", 2 * large, paper));
  snapshot.voltages.forEach(({ state, share }, bus) => {
    const shape = BUS_MARKERS[state];
    if (state === "normal")
      markers.push(marker(xy[bus], shape, size, ofVoltage((share + 1) / 2), size > 5 ? ink : null, size / 16));
    else if (state === "unknown") markers.push(marker(xy[bus], shape, size, paper, dead));
    else if (state === "absent") markers.push(marker(xy[bus], shape, size / 3, dead, null));
    else if (state === "dead")
      urgent.push(marker(xy[bus], shape, 1.1 * Math.max(size, 5), ink, ink, Math.max(size / 5, 1)));
    else
      urgent.push(
        marker(xy[bus], shape, 1.35 * Math.max(size, 0.4 * unit), state === "over" ? alert : colour("voltage-under")),
      );
  });
  return { segments, markers: [...markers, ...urgent] };
}

/** A pale band along the branches of each agent's area. */
export function areaSegments(grid, areas, xy, size) {
  const pale = AREA_COLOURS.map((name) => ramp("paper", name)(0.25));
  const within = grid.branches.filter(({ buses }) => buses.every((bus) => areas[bus] === areas[buses[0]]));
  return [...within, ...grid.buses.map(({ row }) => ({ buses: [row, row] }))].flatMap((branch) =>
    piecesOf(branch, xy).map((piece) => segment(piece, pale[areas[branch.buses[0]] % pale.length], 2.6 * size)),
  );
}
