// Steps as times in the scenario's zone, whatever the zone of the browser is.

import { number } from "gridloop/format.js";

const [SECOND, MINUTE, HOUR, DAY] = [1000, 60_000, 3_600_000, 86_400_000];
const TICKS_MS = [
  ...[1, 2, 5, 10, 20, 50, 100, 200, 500],
  ...[SECOND, MINUTE].flatMap((unit) => [1, 2, 5, 10, 15, 30].map((each) => each * unit)),
  ...[1, 2, 3, 6, 12].map((each) => each * HOUR),
  ...[1, 2, 7, 14].map((each) => each * DAY),
];
const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");
const dayOf = (date) => `${date.getUTCDate()} ${MONTHS[date.getUTCMonth()]}`;
const timeOf = (date, unitMs) => date.toISOString().slice(11, unitMs % SECOND ? 23 : unitMs % MINUTE ? 19 : 16);

export class Clock {
  constructor({ start_ms, step_ms, zone, relative }) {
    Object.assign(this, { startMs: start_ms, stepMs: step_ms, zone, relative });
    const fields = ["year", "month", "day", "hour", "minute", "second"].map((name) => [name, "numeric"]);
    this.parts = new Intl.DateTimeFormat("en-US", { timeZone: zone, hourCycle: "h23", ...Object.fromEntries(fields) });
  }

  /** Such as "8 Aug 2016 12:30", or "1.24 s" in a dynamic run. */
  time(step, withYear = true) {
    if (this.relative) return `${number((step * this.stepMs) / SECOND, this.stepMs % 10 ? 3 : 2)} s`;
    const date = new Date(this.#local(step));
    return `${dayOf(date)}${withYear ? ` ${date.getUTCFullYear()}` : ""} ${timeOf(date, this.stepMs)}`;
  }

  /** How long some steps last, such as "4 h 30 min". */
  duration(steps) {
    const ms = steps * this.stepMs;
    if (ms < MINUTE) return `${number(ms / SECOND)} s`;
    const units = [
      [ms / DAY, "d"],
      [(ms % DAY) / HOUR, "h"],
      [(ms % HOUR) / MINUTE, "min"],
      [(ms % MINUTE) / SECOND, "s"],
    ];
    const words = units.filter(([amount]) => amount >= 1).map(([amount, unit]) => `${Math.floor(amount)} ${unit}`);
    return words.slice(0, 2).join(" ");
  }

  /** At most about `most` round times between two steps, as a Map from the step to its label. */
  ticks(first, end, most) {
    const leastMs = ((end - first) * this.stepMs) / most;
    const apart = TICKS_MS.find((each) => each >= leastMs);
    const [from, to] = [first, end].map((step) => (this.relative ? step * this.stepMs : this.#local(step)));
    const ticks = new Map();
    for (let ms = Math.ceil(from / (apart ?? DAY)) * (apart ?? DAY); ms <= to; ms += apart ?? DAY) {
      const date = new Date(ms);
      if (this.relative) ticks.set(ms / this.stepMs, `${number(ms / SECOND, null, 1)} s`);
      else if (apart) ticks.set(this.#step(ms), ms % DAY ? timeOf(date, apart) : dayOf(date));
      else if (date.getUTCDate() === 1 && (date.getUTCFullYear() * 12 + date.getUTCMonth()) % months(leastMs) === 0)
        ticks.set(this.#step(ms), date.getUTCMonth() ? MONTHS[date.getUTCMonth()] : `${date.getUTCFullYear()}`);
    }
    return ticks;
  }

  #offset(ms) {
    const at = Object.fromEntries(this.parts.formatToParts(ms).map((part) => [part.type, Number(part.value)]));
    return Date.UTC(at.year, at.month - 1, at.day, at.hour, at.minute, at.second) - Math.floor(ms / SECOND) * SECOND;
  }

  /** What the zone's clocks show, as if that were UTC. */
  #local(step) {
    const ms = Math.round(this.startMs + step * this.stepMs);
    return ms + this.#offset(ms);
  }

  #step(localMs) {
    return (localMs - this.#offset(localMs - this.#offset(localMs)) - this.startMs) / this.stepMs;
  }
}

const months = (leastMs) =>
  [1, 2, 3, 6].find((each) => each * 31 * DAY >= leastMs) ?? 12 * Math.ceil(leastMs / (366 * DAY));
