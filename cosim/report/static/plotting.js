// What all plots share: a bare Bokeh figure in the page's style, and the keys of legends.

import { colour, make, rem } from "gridloop/dom.js";
import { number } from "gridloop/format.js";

export const DASHES = [[], [7, 3], [2, 2], [9, 3, 2, 3], [4, 4], [12, 3], [1, 3]];
export const LIMIT_DASH = [5, 4];
const PAINT_MS = 100;
/** A dash pattern in pixels, which grows with the screen as the lines do. */
export const dashed = (dash, unit = rem()) => dash.map((length) => Math.round((unit / 13) * length));

/** A figure that fills its element, with no toolbar. Its ranges are set by hand. */
export function newFigure(options = {}) {
  const range = () => new Bokeh.Range1d({ start: 0, end: 1 });
  const figure = Bokeh.Plotting.figure({
    tools: [],
    toolbar_location: null,
    sizing_mode: "stretch_both",
    x_range: range(),
    y_range: range(),
    outline_line_color: null,
    background_fill_color: null,
    border_fill_color: null,
    lod_threshold: null,
    ...options,
  });
  figure.axes.forEach((axis) =>
    axis.setv({
      axis_line_color: null,
      major_tick_line_color: null,
      minor_tick_line_color: null,
      major_label_standoff: 0,
      major_label_text_color: colour("muted"),
      major_label_text_font: "system-ui",
      major_label_text_font_size: `${0.8 * rem()}px`,
    }),
  );
  figure.grids.forEach((grid) => (grid.grid_line_color = colour("rule")));
  return figure;
}

/** Adds a glyph whose `fields` come from columns of the same names. Returns the function that draws a list of marks. */
export function addMarks(figure, glyph, fields, style = {}) {
  const columns = (marks) => Object.fromEntries(fields.map((name) => [name, marks.map((mark) => mark[name])]));
  const source = new Bokeh.ColumnDataSource({ data: columns([]) });
  figure[glyph]({ source, ...style, ...Object.fromEntries(fields.map((field) => [field, { field }])) });
  return (marks) => source.setv({ data: columns(marks) }, { check_eq: false });
}

/** Puts a figure into an element. Gives its view once it is drawn. */
export async function showFigure(figure, element) {
  const view = await Bokeh.Plotting.show(figure, element);
  await painted(view);
  return view;
}

/**
 * Waits until a view is drawn, but at most `PAINT_MS`. If BokehJS replaces a delayed paint by an immediate one, the
 * view's `ready` never resolves again, although the view goes on painting.
 */
export const painted = (view) => Promise.race([view.ready, new Promise((resolve) => setTimeout(resolve, PAINT_MS))]);

/** Labels an axis at the keys of a Map. The labels are plain text, and never read as mathematics. */
export function setTicks(axis, labels) {
  axis.ticker.ticks = [...labels.keys()];
  axis.formatter.doFormat = (ticks) => ticks.map((tick) => labels.get(tick) ?? "");
}

export function useFixedTicks(figure, dimension) {
  const ticker = new Bokeh.FixedTicker({ ticks: [] });
  [figure.xaxes, figure.yaxes][dimension][0].ticker = ticker;
  [figure.xgrids, figure.ygrids][dimension][0].ticker = ticker;
}

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** A legend's entry for a line. */
export function lineKey(stroke, dash, ...words) {
  const line = svg("line", { x2: 24, y1: 4, y2: 4, stroke, "stroke-width": 2, "stroke-dasharray": dash.join(" ") });
  return make("span", { class: "key" }, svg("svg", { viewBox: "0 0 24 8", "aria-hidden": true }, line), ...words);
}

/** The lowest and the highest finite value in some lists. */
export function extent(lists) {
  let [low, high] = [Infinity, -Infinity];
  for (const values of lists)
    for (const value of values) if (Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
  return low > high ? [0, 0] : [low, high];
}

/** About four round values between two, as a Map to their labels. */
export function roundValues(low, high, most = 4.5) {
  const power = 10 ** Math.floor(Math.log10((high - low) / most));
  const apart = power * [1, 2, 5, 10].find((each) => each * power >= (high - low) / most);
  const [decimals, labels] = [Math.min(Math.max(-Math.floor(Math.log10(apart) + 1e-9), 0), 20), new Map()];
  const text = (value) =>
    Math.max(-low, high) < 0.01
      ? value.toExponential(1).replace(/\.0|e\+0/g, "")
      : Math.abs(value) < 1e5
        ? number(value, decimals)
        : value.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 4 });
  for (let n = Math.ceil(low / apart); n * apart <= high && labels.size < 20; n++)
    labels.set(n * apart, text(n * apart));
  return labels;
}
