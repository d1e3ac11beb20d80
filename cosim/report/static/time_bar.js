// The slider under the diagram, with the times of the violations marked along it.

import { byId, fill, make } from "gridloop/dom.js";

const PLAY_MS = 160;
const MARKED = ["violation", "load cut off", "no solution"];

export function openTimeBar(state, clock, runs) {
  const slider = byId("slider");
  function go(step) {
    const { first, steps } = runs[state.run];
    state.set({ step: Math.max(Math.min(step, steps - 1), first), following: false });
  }
  const next = () => go(Math.max(state.snapshot.end, state.step + 1));
  let playing = null;
  function play(wanted) {
    clearInterval(playing);
    playing = wanted
      ? setInterval(() => (state.snapshot.end < runs[state.run].steps ? next() : play(false)), PLAY_MS)
      : null;
    byId("play").textContent = wanted ? "Stop" : "Play";
  }
  slider.addEventListener("input", () => go(slider.valueAsNumber));
  byId("earlier").addEventListener("click", () => go(Math.min(state.snapshot.first, state.step) - 1));
  byId("later").addEventListener("click", next);
  byId("play").addEventListener("click", () => play(!playing));

  function showRun() {
    const { first, steps, findings } = runs[state.run];
    Object.assign(slider, { min: first, max: Math.max(steps - 1, first), value: state.step });
    const percent = (count) => `${(100 * count) / (steps - first)}%`;
    const spans = MARKED.flatMap((name) => findings.lanes[name] ?? []).map(([from, to]) => [Math.max(from, first), to]);
    fill(
      byId("marks"),
      spans.map(([from, to]) => make("i", { style: `left: ${percent(from - first)}; width: ${percent(to - from)}` })),
    );
  }
  function showTime() {
    const { first, end } = state.snapshot;
    const isBucket = end - first > 1;
    const note = isBucket
      ? `worst values of ${clock.duration(end - first)}`
      : clock.relative
        ? "from the start"
        : clock.zone;
    fill(byId("time"), make("b", {}, clock.time(first)), make("small", {}, note));
    slider.setAttribute("aria-valuetext", clock.time(first));
  }
  state.on(["step"], () => (slider.value = state.step));
  state.on(["run", "revision"], showRun);
  state.on(["snapshot"], showTime);
  showRun();
}
