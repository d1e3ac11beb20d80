// Draws the charts that charts.py describes. A mark can lead to a row of a table.

import { byId, colour, make, onTap, pageData, rem, showTip } from "gridloop/dom.js";
import {
  addMarks,
  dashed,
  DASHES,
  extent,
  LIMIT_DASH,
  lineKey,
  newFigure,
  roundValues,
  setTicks,
  showFigure,
  useFixedTicks,
} from "gridloop/plotting.js";
import { whileBusy } from "gridloop/state.js";

const COLOURS = ["grey", "blue", "orange", "green", "purple", "sky", "red", "black", "brown"];
const MARKERS = [
  ["circle", "●"],
  ["square", "■"],
  ["diamond", "◆"],
  ["triangle", "▲"],
  ["inverted_triangle", "▼"],
  ["plus", "✚"],
  ["star", "★"],
];
const styleOf = (number) => ({
  stroke: colour(COLOURS[number % COLOURS.length]),
  marker: MARKERS[number % MARKERS.length],
  dash: DASHES[number % DASHES.length],
});

/** Draws the charts of each element with `data-charts`, when it first comes into sight. */
export function openCharts() {
  const charts = pageData("charts");
  for (const place of document.querySelectorAll("[data-charts]"))
    for (const chart of charts[place.dataset.charts]) {
      const canvas = make("div", { class: "canvas" });
      const height = chart.y_names.length ? `height: ${4 + 2.6 * chart.y_names.length}rem` : null;
      const heading = make(
        "header",
        {},
        make("h3", {}, chart.title, chart.y_label && make("small", {}, chart.y_label)),
      );
      place.append(
        make(
          "figure",
          {},
          heading,
          make("div", { class: "plot", style: height }, canvas),
          make("figcaption", {}, chart.x_label),
          legendOf(chart),
        ),
      );
      const observer = new IntersectionObserver(
        (entries) => {
          if (!entries.at(-1).isIntersecting) return;
          observer.disconnect();
          whileBusy(() => draw(chart, canvas));
        },
        { rootMargin: "400px" },
      );
      observer.observe(canvas);
    }
}

function legendOf({ marks }) {
  const keys = marks
    .filter(({ label }) => label)
    .map(({ kind, style, label }) => {
      const { stroke, marker, dash } = styleOf(style);
      if (kind === "limit") return lineKey(colour("alert"), LIMIT_DASH, label);
      if (kind === "line" || kind === "steps") return lineKey(stroke, dash, label);
      return make(
        "span",
        { class: "key" },
        make("span", { style: `color: ${stroke}` }, kind === "cells" ? "■" : marker[1]),
        label,
      );
    });
  return make("div", { class: "legend" }, keys);
}

function spanOf(chart, axis) {
  const names = chart[`${axis}_names`];
  if (names.length) return axis === "x" ? [-0.5, names.length - 0.5] : [names.length - 0.5, -0.5];
  const [low, high] = extent(chart.marks.flatMap((marks) => [marks[axis], ...(marks[`${axis}_range`] ?? [])]));
  const margin = 0.08 * (high - low) || 0.05 * Math.abs(high) || 1;
  return chart[`${axis}_span`] ?? [low - margin, high + margin];
}

async function draw(chart, canvas) {
  const [unit, figure] = [rem(), newFigure({ min_border_right: Math.round(1.5 * rem()) })];
  const isMap = chart.marks[0]?.kind === "cells";
  ["x", "y"].forEach((axis, dimension) => {
    const [[start, end], names] = [spanOf(chart, axis), chart[`${axis}_names`]];
    figure[`${axis}_range`].setv({ start, end });
    useFixedTicks(figure, dimension);
    setTicks(
      figure[`${axis}axes`][0],
      isMap ? new Map() : names.length ? new Map(names.entries()) : roundValues(start, end, 6),
    );
  });
  if (chart.x_names.join("").length > 45) figure.xaxes[0].major_label_orientation = 0.5;
  const points = [];
  for (const marks of chart.marks) {
    const { stroke, marker, dash } = styleOf(marks.style);
    const [x, y] = [marks.x, marks.y].map((values) => values.map((value) => value ?? NaN));
    const own = x.map((_, n) => ({
      x: x[n],
      y: y[n],
      weight: marks.weight?.[n],
      text: marks.texts[n],
      link: marks.links[n],
    }));
    const line = { line_color: stroke, line_width: unit / 9, line_dash: { value: dashed(dash) } };
    const bars = own
      .flatMap((point, n) => [
        marks.x_range && { x0: marks.x_range[0][n] ?? NaN, x1: marks.x_range[1][n] ?? NaN, y0: point.y, y1: point.y },
        marks.y_range && { y0: marks.y_range[0][n] ?? NaN, y1: marks.y_range[1][n] ?? NaN, x0: point.x, x1: point.x },
      ])
      .filter(Boolean);
    if (bars.length) addMarks(figure, "segment", ["x0", "y0", "x1", "y1"], { ...line, line_dash: "solid" })(bars);
    const size = (weight) =>
      unit * (weight === undefined ? (marks.links.length ? 0.5 : 0.7) : 0.4 + 1.1 * Math.sqrt(weight));
    ({
      dots: () =>
        addMarks(figure, "scatter", ["x", "y", "size"], {
          marker: marker[0],
          fill_color: stroke,
          line_color: stroke,
          fill_alpha: marks.links.length ? 0.45 : 1,
        })(own.map((each) => ({ ...each, size: size(each.weight) }))),
      line: () => addMarks(figure, "line", ["x", "y"], line)(own),
      steps: () => addMarks(figure, "step", ["x", "y"], { ...line, mode: "after" })(own),
      limit: () =>
        addMarks(figure, "line", ["x", "y"], {
          ...line,
          line_color: colour("alert"),
          line_dash: { value: dashed(LIMIT_DASH) },
        })(spanOf(chart, "x").map((at) => ({ x: at, y: y[0] }))),
      cells: () =>
        addMarks(figure, "rect", ["x", "y", "fill_alpha"], {
          width: 1,
          height: 1,
          fill_color: stroke,
          line_color: null,
        })(own.map((each) => ({ ...each, fill_alpha: 0.65 * each.weight }))),
    })[marks.kind]();
    points.push(...own.filter(({ text }) => text));
  }
  const view = await showFigure(figure, canvas);
  function nearest({ clientX, clientY }) {
    const [box, { x_scale, y_scale }] = [canvas.getBoundingClientRect(), view.frame];
    const distance = ({ x, y }) =>
      Math.hypot(box.left + x_scale.compute(x) - clientX, box.top + y_scale.compute(y) - clientY);
    const least = extent([points.map(distance)])[0];
    return least < 1.2 * unit ? points.filter((point) => distance(point) === least).slice(0, 4) : [];
  }
  canvas.addEventListener("pointermove", (event) => {
    const found = nearest(event);
    canvas.classList.toggle("pointing", Boolean(found[0]?.link));
    showTip(
      event,
      found.map(({ text }) => make("div", {}, text)),
    );
  });
  canvas.addEventListener("pointerleave", (event) => showTip(event));
  onTap(canvas, (event) => {
    const row = byId(nearest(event)[0]?.link);
    if (!row) return;
    for (const earlier of document.querySelectorAll("tr[aria-current]")) earlier.removeAttribute("aria-current");
    row.setAttribute("aria-current", true);
    row.scrollIntoView({ block: "center" });
    showTip(event);
  });
}
