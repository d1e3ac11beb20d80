// The banners across the page: a lost connection, the end of the run, and what is wrong with each device.

import { byId, make } from "gridloop/dom.js";
import { count, number } from "gridloop/format.js";
import { SILENT_S } from "gridloop/lamps.js";
import { renew, someOf, timeOfDay } from "gridloop/renewing.js";

const BEHIND_S = 5;
const MAX_DEVICE_BANDS = 3;

const band = (level, title, ...words) => make("p", { class: `band ${level}` }, make("b", {}, title), " ", ...words);
const command = (text) => make("code", {}, text);

function deviceBands(devices, folder) {
  const causes = Map.groupBy(devices.filter(({ tripped }) => tripped), ({ tripped }) => tripped);
  const tripped = ([cause, own]) => band("bad", `✕ Tripped: ${someOf(own.map(({ name }) => name))}.`, `Cause: ${cause}. To reset: `, command(`gridloop hil reset ${folder}`));
  const others = devices.flatMap(({ name, error, waiting, stale }) => [
    error && band("warning", `▲ ${name}:`, error),
    waiting && band("warning", `▲ ${name} is not driven`, `until ${waiting} reports that it is not pressed.`),
    stale.length > 0 && band("warning", `▲ ${name} has stale points:`, someOf(stale, 6)),
  ]);
  const bands = [...[...causes].map(tripped), ...others].filter(Boolean);
  const hidden = bands.length - MAX_DEVICE_BANDS;
  return [...bands.slice(0, MAX_DEVICE_BANDS), hidden > 0 && band("warning", `▲ ${count(hidden, "more notice")}.`, "The list of alarms has them.")];
}

function endBand({ status, error, missed }, steps, isGone, folder, reload) {
  const after = `after ${count(steps, "step")}.`;
  const [level, title] = { ok: ["plain", "■ The run has ended"], interrupted: ["plain", "■ The run was stopped"], failed: ["bad", "✕ The run has failed"], unfinished: ["bad", "✕ The run was killed"] }[status] ?? ["plain", "■ The run is over"];
  const summary = make("button", { onclick: reload }, "Open the full report");
  const details = [error && `It failed ${error}. `, ...(missed ?? []).map((miss) => `Missed an expectation: ${miss}. `)];
  return band(level, `${title} ${after}`, details, isGone ? "Its server has stopped. " : "", "To explore it later: ", command(`gridloop view ${folder}`), !isGone && summary);
}

export function openNotices({ live, source, explorer, session, wasUnderWay }) {
  // Without a server, a reload would leave nothing to see.
  const reload = () => source.read("progress").then(() => location.reload(), () => {});
  const cover = make("div", { id: "cover", role: "alert", hidden: "" });
  document.body.append(cover);
  byId("notices").setAttribute("role", "alert");

  function outage() {
    const { ending, lostAt, silentS, status, armed } = live;
    const stop = (status?.realtime?.armed ?? armed) && make("p", {}, "Devices may still be driven. To stop them, use a wired emergency stop, or: ", command(`gridloop hil estop ${session.folder}`));
    if (ending) return null;
    if (lostAt) return [make("h2", {}, "✕ Connection lost"), make("p", {}, `This page shows the state at ${timeOfDay(lostAt)}. It keeps trying to connect.`), stop];
    return silentS > SILENT_S ? [make("h2", {}, "✕ The run does not answer"), make("p", {}, `It has been silent for ${number(silentS, 0)} s. This page shows its last state.`), stop] : null;
  }

  function show() {
    const { ending, status, failure, behindS, lostAt } = live;
    const lost = outage();
    cover.hidden = !lost;
    renew(cover, lost);
    document.body.classList.toggle("lost", Boolean(lost));
    document.body.classList.toggle("ended", Boolean(ending));
    const isGone = Boolean(lostAt || (failure && !failure.isRefusal));
    renew(
      byId("notices"),
      ending && wasUnderWay && endBand(ending, explorer.about.runs[0].steps, isGone, session.folder, reload),
      !wasUnderWay && isGone && band("bad", "✕ The server has stopped,", "so this page cannot load other values. To start it again: ", command(`gridloop view ${session.folder}`)),
      failure?.isRefusal && band("warning", "▲ Values could not be read:", failure.message),
      !lost && behindS > BEHIND_S && band("warning", "▲ The diagram is not up to date.", `Its values are ${number(behindS, 0)} s old, as the server is busy.`),
      !ending && deviceBands(status?.realtime?.devices ?? [], session.folder),
    );
  }
  live.on(["status", "ending", "lostAt", "silentS", "behindS", "failure"], show);
  show();
}
