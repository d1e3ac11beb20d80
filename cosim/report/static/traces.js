// The column of plots over time. They share one window of time, and other runs can be overlaid on them.

import { byId, colour, make } from "gridloop/dom.js";
import { DASHES, extent } from "gridloop/plotting.js";
import { oneAtATime } from "gridloop/state.js";
import { TimePlot } from "gridloop/time_plot.js";

const MIN_STEPS = 4;
const RUN_COLOURS = ["blue", "orange", "green", "purple", "sky", "brown", "black"];

/** How a run is drawn when runs are overlaid. */
export const runStyle = (run) => ({
  stroke: colour(RUN_COLOURS[run % RUN_COLOURS.length]),
  dash: DASHES[run % DASHES.length],
});

export class Traces {
  /** `contents` gives the `panels` and the `lanes` to show now. */
  constructor(state, clock, source, runs, contents) {
    Object.assign(this, { state, clock, source, runs, contents, plots: [] });
    this.update = oneAtATime(() => this.#update());
    state.on(["window", "view", "element", "run", "overlaid", "revision"], this.update);
    state.on(["step"], () => this.#keepCursorInWindow());
    state.on(["step", "pointed"], () => this.#showTime());
    new ResizeObserver(this.update).observe(byId("panels"));
    const around = (factor) => () => {
      const half = (factor * (state.window[1] - state.window[0])) / 2;
      this.zoom(state.step + 0.5 - half, state.step + 0.5 + half);
    };
    byId("zoom").append(
      make("button", { onclick: around(1 / 3), title: "Zoom in on the cursor. Or drag across a plot." }, "Zoom in"),
      make("button", { onclick: around(3) }, "Zoom out"),
      make("button", { onclick: () => this.zoom(0, Infinity), title: "Or double-click a plot." }, "Whole run"),
    );
    this.#showTime();
  }

  /** The window of that length that lies within the run. */
  fitted(from, to) {
    const { first, steps } = this.runs[this.state.run];
    const length = Math.max(Math.min(Math.max(to - from, MIN_STEPS), steps - first), 1);
    const start = Math.max(Math.min(from, steps - length), first);
    return [start, start + length];
  }

  zoom = (from, to) => this.state.set({ window: this.fitted(from, to), following: false });

  #showTime() {
    byId("readout-time").textContent = `Values at ${this.clock.time(this.state.pointed ?? this.state.step)}`;
  }

  #keepCursorInWindow() {
    const {
      step,
      window: [first, end],
      following,
    } = this.state;
    if (!following && (step + 1 <= first || step >= end)) this.zoom(step - (end - first) / 2, step + (end - first) / 2);
  }

  async #update() {
    const { panels, lanes } = this.contents();
    const { run, overlaid, following } = this.state;
    const numbers = [...new Set([run, ...overlaid])].sort((a, b) => a - b);
    // A sum needs the whole run, which would take ever longer in a live page.
    const curves = panels.flatMap((panel) => panel.curves).filter((curve) => !(following && curve.show === "sum"));
    const loaded = await Promise.all(numbers.map((number) => this.#load(number, curves)));
    const shown = panels.flatMap((panel) =>
      numbers.length > 1 ? this.#overlaid(panel, numbers, loaded) : alone(panel, loaded[0]),
    );
    const draws = shown.map(
      ([panel, own]) =>
        (plot) =>
          plot.showPanel(panel, own),
    );
    const [first, end] = this.state.window;
    const active = lanes.filter(([, spans]) => spans.some(([from, to]) => from < end && to > first));
    if (active.length) draws.splice(this.state.view === null ? 1 : 0, 0, (plot) => plot.showLanes(active));
    while (this.plots.length < draws.length) {
      this.plots.push(new TimePlot(this.state, this.clock, this.zoom));
      byId("panels").append(this.plots.at(-1).element);
    }
    this.plots.forEach((plot, n) => (n < draws.length ? draws[n](plot) : (plot.element.hidden = true)));
  }

  /** A Map from each curve that has values to its series. */
  async #load(run, curves) {
    const [{ first, steps }, [from, to], found] = [this.runs[run], this.state.window, new Map()];
    for (const isSum of [false, true]) {
      const own = curves.filter((curve) => (curve.show === "sum") === isSum);
      if (!own.length) continue;
      const span = isSum ? [first, steps] : [Math.floor(from), Math.ceil(to)];
      const answers = await this.source.series(
        run,
        own.map(({ key, row }) => [key, row]),
        ...span,
      );
      own.forEach((curve, n) => answers[n]?.low.some(Number.isFinite) && found.set(curve, answers[n]));
    }
    return found;
  }

  /** Each curve that is compared gets its own panel, with a line for each run. */
  #overlaid(panel, numbers, loaded) {
    const compared = panel.curves.filter(
      (curve) => curve.compared && loaded.some((each) => isWorthDrawing(curve, each.get(curve))),
    );
    if (!compared.length) return alone(panel, loaded[numbers.indexOf(this.state.run)]);
    return compared.map((curve) => {
      const lines = numbers.map((run, n) => ({
        ...curve,
        ...runStyle(run),
        label: this.runs[run].label,
        series: loaded[n].get(curve),
      }));
      const series = (each) => loaded[numbers.indexOf(this.state.run)].get(each);
      const references = panel.curves
        .filter((each) => each.reference)
        .map((each, n) => {
          return {
            ...each,
            label: `${each.label}, ${this.runs[this.state.run].label}`,
            stroke: colour("grey"),
            dash: DASHES.at(-1 - n),
            series: series(each),
          };
        });
      const title = ["actual", "value"].includes(curve.label) ? panel.title : `${panel.title}: ${curve.label}`;
      return [{ ...panel, title }, [...lines, ...references].filter((each) => each.series)];
    });
  }
}

/** False for a curve without values, an `optional` one that is always 0, and a `changing` one that is constant. */
function isWorthDrawing(curve, series) {
  if (!series) return false;
  const [low, high] = extent([series.low, series.high]);
  return !(curve.optional && Math.max(-low, high) < 1e-9) && !(curve.changing && low === high);
}

function alone(panel, loaded) {
  const curves = panel.curves.filter((curve) => isWorthDrawing(curve, loaded.get(curve)));
  const drawn = curves.map((curve, n) => ({
    ...curve,
    stroke: colour(curve.colour),
    dash: DASHES[n % DASHES.length],
    series: loaded.get(curve),
  }));
  return drawn.length ? [[panel, drawn]] : [];
}
