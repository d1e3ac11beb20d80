// Keeps the page up to date. The status, the values and the list each have their own loop, so none waits for another.

import { ask, pause } from "gridloop/connection.js";
import { byId, fill, make } from "gridloop/dom.js";

const STATUS_MS = 300;
const STATUS_DEADLINE_MS = 3000;
const RETRY_MS = 1000;
const VALUES_MS = 300;
const FINDINGS_MS = 700;
/** While an earlier time is shown, the views are renewed less often. */
const EARLIER_MS = 2000;

/** Calls `work` again and again, until it returns true. */
async function repeat(everyMs, work) {
  for (;;) {
    try {
      if (await work()) return;
    } catch (error) {
      if (error.name !== "AbortError") throw error;
      await pause(RETRY_MS);
    }
    await pause(everyMs);
  }
}

export function follow(page, progress) {
  const { live, source, session, explorer, isWall, wasUnderWay } = page;
  const [{ state }, [run]] = [explorer, explorer.about.runs];
  let [advancedAt, valuesAt] = [0, performance.now()];

  function advance({ steps, first, keys, views }) {
    // A page that was loaded before the first step lacks the heat pumps and users' own devices, so it is reloaded.
    if (!run.steps && steps && keys.some((key) => !key.includes(":") && !(key.split(".")[0] in explorer.about.elements))) location.reload();
    explorer.advance({ steps, first, keys, ...(JSON.stringify(views) === JSON.stringify(run.views) ? {} : { views }) });
    advancedAt = performance.now();
  }

  let listed = -1;
  async function list() {
    const { steps, findings, cards } = await source.read("findings");
    listed = steps;
    document.querySelector("#figures .bar > [data-run='0']").innerHTML = cards; // The server's template, with only numbers in it.
    explorer.advance({ findings: { ...findings, steps } });
  }

  async function takeValues() {
    const news = await source.read("progress");
    valuesAt = performance.now();
    const isDue = state.following || valuesAt - advancedAt > Math.max(EARLIER_MS, 4 * source.seriesMs);
    if (news.ending || (news.steps !== run.steps && isDue)) advance(news);
    if (news.ending) await list();
    live.set({ armed: news.armed, ending: news.ending, failure: null });
    return news.ending;
  }

  async function takeStatus() {
    try {
      const { id, status, silent_s } = await ask("status", STATUS_DEADLINE_MS);
      if (id !== session.id) return location.reload() ?? true; // The next run has the same link.
      const [silentS, behindS] = [status && status.phase !== "ended" ? silent_s : 0, live.ending ? 0 : (performance.now() - valuesAt) / 1000];
      live.set({ status, silentS, behindS, lostAt: null, heardAt: new Date() });
    } catch (error) {
      // The server may have stopped before this page could ask how the run had ended.
      live.set({ lostAt: new Date(live.heardAt), ending: live.ending ?? (live.status?.phase === "ended" ? {} : null) });
      if (!live.ending) throw error;
      await pause(RETRY_MS);
    }
    return live.ending && !session.outlasts_run;
  }

  if (wasUnderWay || session.outlasts_run) repeat(STATUS_MS, takeStatus);
  if (!wasUnderWay) return;
  advance(progress);
  repeat(VALUES_MS, () => live.ending ?? (!live.lostAt && takeValues()));
  repeat(FINDINGS_MS, () => live.ending ?? (!live.lostAt && listed < run.steps && list()));
  if (isWall) state.on(["following"], () => state.set({ following: true }));

  const earlier = make("div", { id: "earlier-time" });
  byId("stage").before(earlier);
  function showEarlier() {
    earlier.hidden = state.following || Boolean(live.ending);
    fill(earlier, "◷ This is an earlier time, not the present state.", make("button", { onclick: () => state.set({ following: true }) }, "Back to live"));
  }
  state.on(["following"], showEarlier);
  live.on(["ending"], showEarlier);
  showEarlier();
}
