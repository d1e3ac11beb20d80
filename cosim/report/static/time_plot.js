// One plot over time. Dragging zooms all of them, and a click moves the time cursor.

import { shapesOf } from "gridloop/curves.js";
import { colour, fill, make, onTap, rem } from "gridloop/dom.js";
import { fittingUnit, inUnit, number } from "gridloop/format.js";
import {
  addMarks,
  dashed,
  extent,
  LIMIT_DASH,
  lineKey,
  newFigure,
  painted,
  roundValues,
  setTicks,
  showFigure,
  useFixedTicks,
} from "gridloop/plotting.js";
import { oneAtATime } from "gridloop/state.js";

const LEFT_REM = 4;
const RIGHT_REM = 1.9;
const LANE_REM = 1.25;
/** The minimum span of the vertical axis, relative to the values. On less, rounding errors would look like changes. */
const MIN_SPAN = 1e-3;
const ALERTS = /violation|no solution|cut off|false alarm/;

export class TimePlot {
  constructor(state, clock, zoom) {
    Object.assign(this, { state, clock, zoom, readouts: [], isVisible: false });
    this.heading = make("h3");
    this.legend = make("div", { class: "legend" });
    this.canvas = make("div", { class: "canvas" });
    this.cursor = make("div", { class: "cursor" });
    this.names = make("div", { class: "lane-names" });
    this.area = make("div", { class: "plot" }, this.canvas, this.names, this.cursor);
    this.element = make("section", { class: "panel" }, make("header", {}, this.heading, this.legend), this.area);
    this.draw = oneAtATime(() => this.#draw());
    // A plot is only made, and only drawn, while it can be seen.
    new IntersectionObserver((entries) => {
      this.isVisible = entries.at(-1).isIntersecting;
      this.draw();
    }).observe(this.area);
    onTap(this.area, (event) => state.set({ step: this.#stepAt(event), following: false }));
    this.area.addEventListener("pointermove", (event) => state.set({ pointed: this.#stepAt(event) }));
    this.area.addEventListener("pointerleave", () => state.set({ pointed: null }));
    this.area.addEventListener("dblclick", () => zoom(0, Infinity));
    state.on(["step", "pointed"], () => this.element.hidden || this.#showCursor());
  }

  /** `curves` have a label, a stroke, a dash, what to `show`, and the `series` to show it of. */
  showPanel(panel, curves) {
    const [first, end] = this.state.window;
    const shapes = curves.map((curve) => shapesOf(curve, first, end, this.clock, this.element.parentNode.clientWidth));
    let [low, high] = extent(shapes.flatMap(({ lines, band }) => [...lines, ...band].map(({ ys }) => ys)));
    const reach = Math.max(Math.abs(low), Math.abs(high));
    const [unit, factor] = fittingUnit(panel.unit, reach);
    // A limit far from every curve would flatten them all. It is still named in the legend.
    const near = panel.limits.filter((limit) => Math.abs(limit) <= (unit.startsWith("%") ? 1000 : 2.5 * reach));
    [low, high] = extent([[low, high], near, panel.from_zero ? [0] : []]);
    const lacking = Math.max(
      Math.max(panel.least_span ?? 0, reach > 1e-9 ? MIN_SPAN * reach : 2 / factor) - (high - low),
      0,
    );
    [low, high] = panel.from_zero ? [low, high + lacking] : [low - lacking / 2, high + lacking / 2];
    const scaled = ({ xs, ys }) => ({ xs, ys: ys.map((y) => y * factor) });
    const width = rem() / 10;
    this.content = {
      span: [low - 0.07 * (high - low), high + 0.07 * (high - low)].map((y) => y * factor),
      bands: shapes.flatMap(({ band }, n) =>
        band.map((each) => ({ ...scaled(each), fill_color: curves[n].stroke, fill_alpha: 0.16 })),
      ),
      lines: [
        ...near.map((y) => ({
          ...scaled({ xs: [first, end], ys: [y, y] }),
          line_color: colour("alert"),
          line_dash: dashed(LIMIT_DASH),
          line_width: 0.8 * width,
        })),
        ...shapes.flatMap(({ lines }, n) =>
          lines.map((each) => ({
            ...scaled(each),
            line_color: curves[n].stroke,
            line_dash: dashed(curves[n].dash),
            line_width: width,
          })),
        ),
      ],
    };
    const text = (value) => inUnit(value * factor, unit, reach * factor);
    this.lastStep = Math.min(...curves.map(({ series }) => series.edges.at(-1))) - 1;
    this.readouts = curves.map((curve, n) => [make("b"), (step) => shapes[n].valuesAt(step).map(text)]);
    const limits = [...new Set(panel.limits)].map((limit) => number(limit * factor)).join(", ");
    this.#show(panel.title, unit, null, [
      curves.map((curve, n) => lineKey(curve.stroke, curve.dash, curve.label, this.readouts[n][0])),
      limits && lineKey(colour("alert"), LIMIT_DASH, `limit${panel.limits.length > 1 ? "s" : ""} ${limits}`),
    ]);
  }

  /** `lanes` are pairs of a name and its spans of steps. */
  showLanes(lanes) {
    const [first, end] = this.state.window;
    const least = (end - first) / 400;
    const bands = lanes.flatMap(([name, spans], row) => {
      const style = { fill_color: colour(ALERTS.test(name) ? "alert" : "sky"), fill_alpha: 0.45 };
      return spans
        .filter(([from, to]) => to > first && from < end)
        .map(([from, to]) => [from, Math.max(to, from + least)])
        .map(([from, to]) => ({
          xs: [from, to, to, from],
          ys: [-row - 0.1, -row - 0.1, -row - 0.9, -row - 0.9],
          ...style,
        }));
    });
    this.content = { span: [-lanes.length, 0], bands, lines: [], isLanes: true };
    this.readouts = [];
    this.#show(
      "Events",
      "",
      lanes.map(([name]) => name),
      [],
    );
  }

  #show(title, unit, laneNames, keys) {
    this.element.hidden = false;
    fill(this.heading, title, unit && make("small", {}, unit));
    fill(this.legend, keys);
    fill(
      this.names,
      laneNames?.map((name) => make("div", {}, name)),
    );
    this.area.style.height = laneNames ? `${LANE_REM * laneNames.length + 1.8}rem` : "";
    this.#showCursor();
    this.draw();
  }

  #stepAt({ clientX }) {
    const [box, [first, end]] = [this.area.getBoundingClientRect(), this.state.window];
    const share = (clientX - box.left - LEFT_REM * rem()) / (box.width - (LEFT_REM + RIGHT_REM) * rem());
    return Math.max(Math.min(Math.floor(first + share * (end - first)), Math.ceil(end) - 1), Math.floor(first));
  }

  #showCursor() {
    const [step, [first, end]] = [this.state.pointed ?? this.state.step, this.state.window];
    const share = (step + 0.5 - first) / (end - first);
    this.cursor.hidden = share < 0 || share > 1;
    this.cursor.style.left = `calc(${LEFT_REM}rem + ${share} * (100% - ${LEFT_REM + RIGHT_REM}rem))`;
    // In a live page, the cursor moves on before the next values have been loaded.
    const read = this.state.following ? Math.min(step, this.lastStep) : step;
    for (const [element, texts] of this.readouts) element.textContent = [...new Set(texts(read))].join(" to ");
  }

  async #draw() {
    if (!this.isVisible || !this.content) return;
    if (!this.figure) this.#create();
    const [{ span, bands, lines, isLanes }, [first, end], figure, size] = [
      this.content,
      this.state.window,
      this.figure,
      rem(),
    ];
    this.content = null;
    this.isSettingRange = true;
    figure.x_range.setv({ start: first, end });
    this.isSettingRange = false;
    figure.y_range.setv({ start: span[0], end: span[1] });
    figure.setv({
      min_border_left: Math.round(LEFT_REM * size),
      min_border_right: Math.round(RIGHT_REM * size),
      min_border_bottom: Math.round(1.8 * size),
    });
    figure.axes.forEach((axis) => (axis.major_label_text_font_size = `${0.8 * size}px`));
    setTicks(
      figure.xaxes[0],
      this.clock.ticks(first, end, this.area.clientWidth / size / (this.clock.stepMs < 1000 ? 7 : 4.6)),
    );
    setTicks(figure.yaxes[0], isLanes ? new Map() : roundValues(...span));
    this.drawBands(bands);
    this.drawLines(lines);
    this.view ??= await showFigure(figure, this.canvas);
    await painted(this.view);
  }

  #create() {
    const drag = new Bokeh.BoxZoomTool({ dimensions: "width" });
    const wheel = new Bokeh.WheelZoomTool({ dimensions: "width", modifiers: { ctrl: true }, zoom_on_axis: false });
    const figure = (this.figure = newFigure({
      tools: [drag, wheel],
      active_drag: drag,
      active_scroll: wheel,
      min_border_top: 0,
    }));
    for (const dimension of [0, 1]) useFixedTicks(figure, dimension);
    this.drawBands = addMarks(figure, "patches", ["xs", "ys", "fill_color", "fill_alpha"], { line_color: null });
    this.drawLines = addMarks(figure, "multi_line", ["xs", "ys", "line_color", "line_dash", "line_width"], {
      line_join: "round",
    });
    figure.x_range.change.connect(() => this.isSettingRange || this.zoom(figure.x_range.start, figure.x_range.end));
  }
}
