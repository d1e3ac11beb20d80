// Numbers with their units.

const SMALLER = { MW: "kW", Mvar: "kvar", MVA: "kVA", MWh: "kWh", kA: "A" };
const DECIMALS = { pu: 3, "%": 1, Hz: 3, "°C": 1 };

/** The unit that suits values up to the size `reach`, and the factor to it. */
export function fittingUnit(unit, reach) {
  return unit in SMALLER && reach < 2 ? [SMALLER[unit], 1000] : [unit, 1];
}

/** A number to `decimals`, or else to four digits of the size `reach`. */
export function number(value, decimals = null, reach = Math.abs(value)) {
  if (!Number.isFinite(value)) return "–";
  const most = decimals ?? Math.min(Math.max(3 - Math.floor(Math.log10(reach || 1)), 0), 6);
  const digits = { minimumFractionDigits: decimals ?? 0, maximumFractionDigits: most, signDisplay: "negative" };
  return value.toLocaleString("en-US", digits).replace("-", "−");
}

/** A value in `unit`, which is not written. */
export const inUnit = (value, unit, reach) => number(value, reach < 0.5 ? null : DECIMALS[unit], reach);

/** Such as "157.3 %" or "12.5 kW". If `high` differs, "1.020 to 1.051 pu". */
export function quantity(value, unit, high = value) {
  const reach = Math.max(Math.abs(value), Math.abs(high));
  const [shown, factor] = fittingUnit(unit, reach);
  const ends = new Set([value, high].map((each) => number(each * factor, DECIMALS[unit], Math.max(reach * factor, 1))));
  return Number.isFinite(value) ? `${[...ends].join(" to ")} ${shown}`.trim() : "–";
}

export const count = (amount, one, many = `${one}s`) => `${number(amount, 0)} ${amount === 1 ? one : many}`;
