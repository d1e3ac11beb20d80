// The row of lamps: the run, arming, devices, points, agents and deadlines. Each has a sign and words beside its colour.

import { byId, make } from "gridloop/dom.js";
import { count, number } from "gridloop/format.js";
import { renew, someOf, timeOfDay } from "gridloop/renewing.js";

const SIGNS = { good: "✓", warning: "▲", bad: "✕", armed: "●", unknown: "?" };
/** A missed deadline keeps its lamp on for this long. */
const RECENT_MS = 10_000;
export const SILENT_S = 3;

const lamp = (name, level, value, detail = "", sign = SIGNS[level]) => ({ name, level, value, detail, sign });

function runLamp({ status, ending }, steps) {
  const finished = number(status?.steps ?? steps, 0);
  const progress = status?.total_steps ? `step ${finished} of ${number(status.total_steps, 0)}` : `step ${finished}`;
  if (ending || status?.phase === "ended") return lamp("Run", "plain", "Ended", count(steps, "step"), "■");
  return status?.phase === "paused" ? lamp("Run", "warning", "Paused", progress, "❚❚") : lamp("Run", "good", "Running", progress, "▶\uFE0E");
}

function armingLamp({ status, armed }) {
  const hasDevices = status ? status.realtime?.devices.length : armed !== null;
  if (!hasDevices) return lamp("Arming", "plain", "Simulation", "no real devices", "○");
  return (status ? status.realtime.armed : armed) ? lamp("Arming", "armed", "ARMED", "writes to devices") : lamp("Arming", "plain", "Not armed", "nothing is written", "○");
}

function deviceLamps(devices) {
  const having = (key) => devices.filter((device) => device[key].length).map(({ name }) => name);
  const troubles = [["tripped", "bad", "Device tripped"], ["error", "warning", "Device error"], ["waiting", "warning", "Device waits"]];
  const [key, level, words] = troubles.find(([own]) => having(own).length) ?? [];
  const stale = devices.flatMap((device) => device.stale).length;
  return [
    key ? lamp("Devices", level, words, someOf(having(key), 2)) : lamp("Devices", "good", "Devices OK", "none tripped"),
    stale ? lamp("Points", "warning", count(stale, "stale point"), someOf(having("stale"), 2)) : lamp("Points", "good", "Points fresh", "none stale"),
  ];
}

function agentLamp({ lost_agents: lost, realtime }) {
  const late = realtime?.agents_missed ? count(realtime.agents_missed, "late answer") : "";
  return lost.length ? lamp("Agents", "bad", `${count(lost.length, "agent")} lost`, `agent ${someOf(lost)}`) : lamp("Agents", "good", "Agents OK", late || "none lost");
}

function deadlineLamp({ missed, wall_step_ms }, isRecent) {
  const detail = `${number(wall_step_ms)} ms step, ${number(missed, 0)} missed`;
  return lamp("Deadlines", isRecent ? "warning" : "good", isRecent ? "Steps late" : "On time", detail);
}

export function openLamps({ live, explorer, session, isWall }) {
  const lamps = make("div", { id: "lamps" });
  byId("desk").append(lamps);
  const [heard, link] = [make("span", { id: "heard" }), isWall ? ["./", "Leave wall screen"] : [`${session.read_only_path}?wall`, "Wall screen"]];
  const wall = make("a", { id: "wall-link", href: link[0], target: isWall ? null : "_blank", rel: "noopener", title: "A read-only link" }, link[1]);
  byId("status").append(heard, wall);

  let [missed, missedAt] = [null, -Infinity];
  function show() {
    const { status, ending, lostAt, silentS, heardAt } = live;
    const realtime = status?.realtime;
    if (realtime) [missed, missedAt] = [realtime.missed, realtime.missed > (missed ?? Infinity) ? performance.now() : missedAt];
    const all = [
      runLamp(live, explorer.about.runs[0].steps),
      armingLamp(live),
      ...(realtime?.devices.length ? deviceLamps(realtime.devices) : []),
      status && agentLamp(status),
      realtime && deadlineLamp(realtime, performance.now() - missedAt < RECENT_MS),
    ].filter(Boolean);
    // Without a connection, the lamps must not show their last state as if it were current.
    const isUnknown = !ending && (lostAt || silentS > SILENT_S);
    const shown = isUnknown ? all.map(({ name, value }) => lamp(name, "unknown", name, `was: ${value}`)) : all.slice(0, ending ? 1 : Infinity);
    const drawn = ({ name, level, value, detail, sign }) =>
      make("div", { class: `lamp ${level}`, role: "group", "aria-label": name }, make("b", {}, `${sign} ${value}`), make("small", {}, detail));
    renew(lamps, shown.map(drawn));
    heard.textContent = ending ? "" : `${lostAt ? "✕ Last heard" : "● Live"} ${timeOfDay(heardAt)}`;
  }
  live.on(["status", "armed", "ending", "lostAt", "heardAt"], show);
  show();
}
