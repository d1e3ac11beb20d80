// The page of `gridloop diagnose`: the diagnosis over time, and its tables.

import { openCharts } from "gridloop/charts.js";
import { Clock } from "gridloop/clock.js";
import { byId, pageData } from "gridloop/dom.js";
import { EmbeddedSource } from "gridloop/embedded.js";
import { State } from "gridloop/state.js";
import { Traces } from "gridloop/traces.js";

const { clock, runs } = pageData("about");
const [
  {
    steps,
    views: [{ panels, lanes }],
  },
] = runs;
const state = new State({ run: 0, overlaid: [], step: 0, pointed: null, window: [0, Math.max(steps, 1)] });
const traces = new Traces(state, new Clock(clock), new EmbeddedSource(pageData("values")), runs, () => ({
  panels,
  lanes: Object.entries(lanes),
}));
for (const link of document.querySelectorAll("[data-finding]"))
  link.addEventListener("click", () => {
    const { first, end, step } = JSON.parse(link.dataset.finding);
    const around = Math.max((end - first) / 2, 16);
    state.set({ step, window: traces.fitted(first - around, end + around) });
    byId("zoom").scrollIntoView();
  });
openCharts();
traces.update();
