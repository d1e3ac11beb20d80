// A series as the lines and the bands that draw it.

import { bucketAt } from "gridloop/embedded.js";

const DAY_MS = 86_400_000;

/** A curve's `lines` and its `band` between two steps, and its `valuesAt` a step. The plot is `pixels` wide. */
export function shapesOf({ show, series }, first, end, clock, pixels) {
  const { edges } = series;
  const [low, high, mean] = [series.low, series.high, series.mean ?? series.high].map((values) =>
    Array.from(values, (value) => value ?? NaN),
  );
  const [from, to] = [bucketAt(edges, first), bucketAt(edges, Math.ceil(end) - 1) + 1];
  const at =
    (...parts) =>
    (step) =>
      parts.map((values) => (step >= edges[0] && step < edges.at(-1) ? values[bucketAt(edges, step)] : NaN));
  if (show === "sum") {
    let sum = 0;
    const sums = mean.map((value, bucket) => (sum += (value || 0) * (edges[bucket + 1] - edges[bucket])));
    return {
      lines: [{ xs: edges.slice(from, to + 1), ys: [0, ...sums].slice(from, to + 1) }],
      band: [],
      valuesAt: at(sums),
    };
  }
  const valuesAt = show === "range" ? at(low, high) : at(mean);
  let buckets = edges
    .slice(from, to)
    .map((start, n) => ({
      start,
      end: edges[from + n + 1],
      low: low[from + n],
      high: high[from + n],
      mean: mean[from + n],
    }));
  if (buckets.length > 1.5 * pixels) buckets = merged(buckets, (2.5 * (end - first)) / pixels, DAY_MS / clock.stepMs);
  // A dynamic run's quantities change smoothly. Others hold their value for a step.
  const path = (part, own = buckets) =>
    clock.relative && own.length > 1
      ? { xs: own.map((each) => (each.start + each.end) / 2), ys: own.map((each) => each[part]) }
      : { xs: own.flatMap((each) => [each.start, each.end]), ys: own.flatMap((each) => [each[part], each[part]]) };
  if (show === "high" || !buckets.some((each) => each.low < each.high))
    return { lines: [path("high")], band: [], valuesAt };
  const pieces = [[]];
  for (const each of buckets) Number.isNaN(each.low) ? pieces.push([]) : pieces.at(-1).push(each);
  const band = pieces
    .filter((own) => own.length)
    .map((own) => [path("high", own), path("low", own)])
    .map(([top, bottom]) => ({ xs: [...top.xs, ...bottom.xs.reverse()], ys: [...top.ys, ...bottom.ys.reverse()] }));
  return { lines: show === "mean" ? [path("mean")] : [path("high"), path("low")], band, valuesAt };
}

/** Wider buckets that keep the extremes, of at least `steps`. Long ones are whole days, so that daily cycles do not alias. */
function merged(buckets, steps, stepsOfDay) {
  const width = steps > stepsOfDay / 3 ? Math.ceil(steps / stepsOfDay) * stepsOfDay : steps;
  return [...Map.groupBy(buckets, ({ start }) => Math.floor(start / width)).values()].map((group) => {
    const known = group.filter((each) => !Number.isNaN(each.low));
    const sum = (of) => known.reduce((total, each) => total + of(each) * (each.end - each.start), 0);
    const extreme = (choose, part) => (known.length ? choose(...known.map((each) => each[part])) : NaN);
    return {
      start: group[0].start,
      end: group.at(-1).end,
      low: extreme(Math.min, "low"),
      high: extreme(Math.max, "high"),
      mean: sum((each) => each.mean) / sum(() => 1),
    };
  });
}
