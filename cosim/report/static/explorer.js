// The explorer: a list of findings, the diagram and the traces, on any source of values (see embedded.js).

import { openCharts } from "gridloop/charts.js";
import { Clock } from "gridloop/clock.js";
import { Diagram } from "gridloop/diagram.js";
import { byId, choice, fill, make, openTabs, pageData } from "gridloop/dom.js";
import { openElementCard } from "gridloop/element_card.js";
import { elementPanels } from "gridloop/element_panels.js";
import { openFindings } from "gridloop/findings.js";
import { Grid, identifier } from "gridloop/grid.js";
import { lineKey } from "gridloop/plotting.js";
import { openSearch } from "gridloop/search.js";
import { Snapshot, snapshotKeys } from "gridloop/snapshot.js";
import { oneAtATime, State, whileBusy } from "gridloop/state.js";
import { openTimeBar } from "gridloop/time_bar.js";
import { runStyle, Traces } from "gridloop/traces.js";

/** How many steps are shown on either side of a finding, at least. */
const AROUND_STEPS = 32;
/** The longest window of a live page. It is read anew with each step, and so is shorter on a large grid. */
const followedSteps = (buses) => Math.min(Math.max(Math.round(500_000 / buses), 60), 1500);

export const openExplorer = (source) => whileBusy(() => new Explorer(source).drawn);

class Explorer {
  constructor(source) {
    const about = (this.about = pageData("about"));
    const [{ runs }, grid, clock] = [about, new Grid(about.elements), new Clock(about.clock)];
    const [{ first, steps, findings, views }] = runs;
    const state = new State({
      run: 0, // The run in the diagram and in the list.
      overlaid: [],
      step: findings.items.find((item) => item.group === "violation")?.step ?? first,
      pointed: null, // The step under the pointer.
      window: [first, Math.max(steps, first + 1)],
      following: about.live,
      element: null,
      view: views[0].title, // Null for the element's own traces.
      finding: null,
      phase: null,
      snapshot: null,
      revision: 0, // It is incremented whenever a live run has new data.
    });
    Object.assign(this, { source, grid, clock, state, openPage: openTabs() });
    this.diagram = new Diagram(state, grid, about, (element) => this.select(element));
    this.traces = new Traces(state, clock, source, runs, () => this.#contents());
    openTimeBar(state, clock, runs);
    openFindings(state, clock, grid, runs, (item) => this.goTo(item));
    openSearch(grid, (element) => this.select(element, true));
    openElementCard(state, clock, grid, runs, (element) => this.select(element, true));
    openCharts();
    for (const link of document.querySelectorAll("[data-finding]"))
      link.addEventListener("click", () => this.goTo(JSON.parse(link.dataset.finding)));
    const takeSnapshot = oneAtATime(async () => {
      const frame = await source.frame(state.run, snapshotKeys(runs[state.run].keys), state.step);
      state.set({ snapshot: new Snapshot(grid, frame, state.phase) });
    });
    state.on(["step", "run", "phase", "revision"], takeSnapshot);
    state.on(["following"], () => this.#follow());
    state.on(["view", "element", "run"], () => this.#showViews());
    state.on(["run", "overlaid"], () => this.#showRuns());
    this.#showViews();
    this.#showRuns();
    this.#follow();
    this.drawn = Promise.all([takeSnapshot(), this.traces.update(), this.#goToPeak()]).then(() => this);
  }

  /** A run without a violation opens at its highest loading. */
  async #goToPeak() {
    const [{ first, steps, findings, views }] = this.about.runs;
    const curves = views[0].panels.find(({ title }) => title === "Highest loading")?.curves;
    if (findings.totals.violation || !curves || !this.about.ended) return;
    const answers = await this.source.series(
      0,
      curves.map(({ key }) => [key, 0]),
      first,
      steps,
    );
    let [peak, step] = [0, first];
    for (const { edges, high } of answers.filter(Boolean))
      high.forEach((value, bucket) => value > peak && ([peak, step] = [value, edges[bucket]]));
    this.state.set({ step });
  }

  /** Shows an element's traces, or the overview if it is null. */
  select(element, bringIntoSight = false) {
    this.state.set({
      element,
      view: element ? null : (this.state.view ?? this.about.runs[this.state.run].views[0].title),
    });
    byId("scrolled").scrollTop = 0;
    if (element && bringIntoSight) this.diagram.goTo(element);
  }

  /** Goes to the element and the time of a finding. */
  goTo(item) {
    const { first, steps } = this.about.runs[this.state.run];
    const around = Math.max((item.end - item.first) / 2, this.clock.relative ? 2000 / this.clock.stepMs : AROUND_STEPS);
    const window = this.traces.fitted(Math.max(item.first - around, first), Math.min(item.end + around, steps));
    this.openPage("explorer");
    this.state.set({ following: false, window, step: item.step, finding: item });
    this.select(this.grid.find(item.target, item.index), true);
  }

  /** Tells of a live run's new `steps`, its `first` stored step, or its new `findings`, `keys` or `views`. */
  advance(news) {
    Object.assign(this.about.runs[0], news, { isLive: true });
    if (news.views) this.#showViews();
    this.#follow();
    this.state.set({ revision: this.state.revision + 1 });
  }

  #follow() {
    const { steps } = this.about.runs[0];
    if (this.state.following)
      this.state.set({
        run: 0,
        step: Math.max(steps - 1, 0),
        window: this.traces.fitted(steps - followedSteps(this.grid.buses.length), steps),
      });
  }

  #contents() {
    const { element, view: title } = this.state;
    const run = this.about.runs[this.state.run];
    const view =
      title === null
        ? { panels: elementPanels(element, this.grid, this.about, run), lanes: {} }
        : (run.views.find((each) => each.title === title) ?? run.views[0]);
    const lanes = Object.entries(Object.keys(view.lanes).length ? view.lanes : run.findings.lanes);
    return { panels: view.panels, lanes };
  }

  #showViews() {
    const { state } = this;
    const views = this.about.runs[state.run].views.map(({ title }) => [title, title]);
    fill(
      byId("views"),
      choice([...views, ...(state.element ? [[null, identifier(state.element)]] : [])], state.view, (view) =>
        state.set({ view }),
      ),
    );
  }

  #showRuns() {
    const [{ state }, { runs }] = [this, this.about];
    for (const cards of document.querySelectorAll("[data-run]")) cards.hidden = Number(cards.dataset.run) !== state.run;
    if (runs.length < 2) return;
    const toggle = (number) =>
      state.set({
        overlaid: state.overlaid.includes(number)
          ? state.overlaid.filter((each) => each !== number)
          : [...state.overlaid, number],
      });
    const overlay = ({ label }, number) => {
      const { stroke, dash } = runStyle(number);
      const box = make("input", {
        type: "checkbox",
        checked: state.overlaid.includes(number) ? "" : null,
        onchange: () => toggle(number),
      });
      return number !== state.run && make("label", {}, box, lineKey(stroke, dash, label));
    };
    fill(
      byId("runs"),
      "Controller",
      make(
        "div",
        { class: "choice" },
        choice(
          runs.map(({ label }, number) => [number, label]),
          state.run,
          (run) => state.set({ run, finding: null }),
        ),
      ),
    );
    fill(byId("overlay"), "Overlay", runs.map(overlay));
  }
}
