// The state of the grid at one time. In a downsampled span of steps (a bucket), each element has its worst value.

import { quantity } from "gridloop/format.js";

export const PHASES = ["a", "b", "c"];
const VOLTAGE_TOLERANCE_PU = 1e-4;
const LOADING_TOLERANCE_PERCENT = 0.1;
const SHOWN =
  /^(bus\.vm_([abc]_)?pu|\w+\.(loading_([abc]_)?percent|in_service|closed|tap_pos|p_mw|p_from_mw|p_hv_mw))$/;

/** `bus.vm_a_pu` for `bus.vm_pu` and "a". */
export const ofPhase = (key, phase) => key.replace(/(\.[a-z]+)/, `$1_${phase}`);

/** Those of a run's keys that a snapshot needs. */
export const snapshotKeys = (keys) => keys.filter((key) => SHOWN.test(key));

export class Snapshot {
  /** `phase` is "a", "b" or "c", or null for the worst of them. */
  constructor(grid, { first, end, values }, phase) {
    Object.assign(this, { grid, first, end, values, phase });
    const phases = phase ? [phase] : "bus.vm_a_pu" in values ? PHASES : [];
    this.voltageKeys = phases.length ? phases.map((each) => ofPhase("bus.vm_pu", each)) : ["bus.vm_pu"];
    this.voltages = grid.buses.map((bus) => this.#voltage(bus));
    this.isSolved =
      this.voltages.some(({ value }) => Number.isFinite(value)) ||
      Boolean(values["bus.vm_pu"]?.low.some(Number.isFinite));
    if (!this.isSolved) this.voltages.fill({ value: NaN, state: "unknown" });
  }

  low = (key, row) => this.values[key]?.low[row] ?? NaN;
  high = (key, row) => this.values[key]?.high[row] ?? NaN;
  value = ({ table, row }, column) => this.low(`${table}.${column}`, row);

  /** `share` is -1 at the lower limit and 1 at the upper. `state` is unknown, dead, absent, under, over or normal. */
  #voltage(bus) {
    const [least, most] = ["min_vm_pu", "max_vm_pu"].map((column) => this.grid.fact(bus, column));
    const finite = (part) => this.voltageKeys.map((key) => part(key, bus.row)).filter(Number.isFinite);
    const [low, high] = [Math.min(...finite(this.low)), Math.max(...finite(this.high))];
    if (low > high) return { value: NaN, state: Number.isFinite(this.low("bus.vm_pu", bus.row)) ? "absent" : "dead" };
    const value = high - most > least - low ? high : low;
    const state =
      value > most + VOLTAGE_TOLERANCE_PU ? "over" : value < least - VOLTAGE_TOLERANCE_PU ? "under" : "normal";
    return { value, low, high, state, share: (2 * value - least - most) / (most - least) || 0 };
  }

  /** Whether an element is in service or, if it is a switch, closed. */
  isOn(element) {
    const recorded = this.value(element, element.table === "switch" ? "closed" : "in_service");
    return (Number.isNaN(recorded) ? this.grid.fact(element, "in_service") : recorded) > 0.5;
  }

  /** Whether power can pass through a branch. */
  isClosed = (branch) => this.isOn(branch) && (branch.switches ?? []).every((each) => this.isOn(each));

  /** `share` is 1 at the limit. `state` is open, dead, over or normal. */
  loading(branch) {
    const key = `${branch.table}.loading_percent`;
    const value = this.high(this.phase ? ofPhase(key, this.phase) : key, branch.row);
    const limit = this.grid.fact(branch, "max_loading_percent") ?? Infinity;
    const isDead = branch.buses.every((bus) => this.voltages[bus].state === "dead");
    const isOver = value > limit + LOADING_TOLERANCE_PERCENT;
    return {
      value,
      share: value / limit || 0,
      state: isOver ? "over" : !this.isClosed(branch) ? "open" : isDead ? "dead" : "normal",
    };
  }

  /** An element's state in a few words. */
  words(element) {
    const { table, row } = element;
    if (table === "switch") return this.isOn(element) ? "closed" : "open";
    if (!this.isOn(element)) return "out of service";
    if (!this.isSolved) return "no values";
    if (table === "bus") {
      const { low, high, state } = this.voltages[row];
      const remark = { over: ", overvoltage", under: ", undervoltage", normal: "" }[state];
      return { dead: "no supply", absent: `no phase ${this.phase}` }[state] ?? quantity(low, "pu", high) + remark;
    }
    if (!element.isBranch) return quantity(this.low(`${table}.p_mw`, row), "MW", this.high(`${table}.p_mw`, row));
    const { value, state } = this.loading(element);
    const loading = Number.isNaN(value)
      ? "in service"
      : `loading ${quantity(value, "%")}${state === "over" ? ", overload" : ""}`;
    return { open: "open", dead: "no supply" }[state] ?? loading;
  }
}
