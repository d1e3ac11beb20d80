// The source of values that are inside the page. embedding.py describes how they are packed.
//
// Every source has these two methods. A value that does not exist is NaN or null.
//   series(run, [[key, row], ...], first, end) gives {edges, low, high, mean?} or null for each, covering those steps.
//   frame(run, keys, step) gives {first, end, values: {key: {low, high}}} of the bucket with that step.

const NO_VALUE = 2 ** 16 - 1;

/** The bucket that holds a step. */
export function bucketAt(edges, step) {
  let [low, high] = [0, edges.length - 2];
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if (edges[middle] <= step) low = middle;
    else high = middle - 1;
  }
  return low;
}

class Pack {
  static async open({ rows, ranges, mean, text }, edges) {
    const letters = atob(text);
    const packed = new Uint8Array(letters.length);
    for (let i = 0; i < letters.length; i++) packed[i] = letters.charCodeAt(i);
    const content = await new Response(
      new Response(packed).body.pipeThrough(new DecompressionStream("deflate")),
    ).arrayBuffer();
    return new Pack(content, rows, ranges, mean, edges);
  }

  constructor(content, rows, ranges, hasMean, edges) {
    Object.assign(this, { rows, hasMean, edges, buckets: edges.length - 1, wideCount: 0 });
    this.wide = edges.slice(1).map((end, bucket) => (ranges || end - edges[bucket] > 1 ? this.wideCount++ : -1));
    this.ends = new Float32Array(content, 0, 2 * rows);
    const bytes = new Uint8Array(content, 8 * rows);
    const shares = (this.shares = new Uint16Array(bytes.length / 2));
    const length = (this.length = shares.length / rows);
    for (let i = 0; i < shares.length; i++)
      shares[i] = (i % length ? shares[i - 1] : 0) + 256 * bytes[i] + bytes[shares.length + i];
  }

  /** `part` is 0 for the bucket's lowest value, 1 for its highest and 2 for its mean. */
  value(row, bucket, part) {
    const place =
      part && this.wide[bucket] >= 0 ? this.buckets + (part - 1) * this.wideCount + this.wide[bucket] : bucket;
    const share = this.shares[row * this.length + place];
    if (share === NO_VALUE) return NaN;
    return this.ends[row] + ((this.ends[this.rows + row] - this.ends[row]) * share) / (NO_VALUE - 1);
  }
}

export class EmbeddedSource {
  constructor(runs) {
    this.runs = runs.map((run) => ({ ...run, packs: new Map(Object.entries(run.packs)), opened: new Map() }));
  }

  series(run, wanted) {
    return Promise.all(
      wanted.map(async ([key, row]) => {
        const pack = await this.#pack(run, key);
        if (!pack) return null;
        const part = (number) =>
          Float64Array.from({ length: pack.buckets }, (_, bucket) => pack.value(row, bucket, number));
        return { edges: pack.edges, low: part(0), high: part(1), mean: pack.hasMean ? part(2) : null };
      }),
    );
  }

  async frame(run, keys, step) {
    const { edges } = this.runs[run];
    const [bucket, values] = [bucketAt(edges, step), {}];
    for (const [number, pack] of (await Promise.all(keys.map((key) => this.#pack(run, key)))).entries()) {
      const part = (which) => Float64Array.from({ length: pack.rows }, (_, row) => pack.value(row, bucket, which));
      if (pack) values[keys[number]] = { low: part(0), high: part(1) };
    }
    return { first: edges[bucket], end: edges[bucket + 1] ?? 1, values };
  }

  /** A pack is only unpacked when a view first asks for it. */
  #pack(run, key) {
    const { packs, opened, curve_edges } = this.runs[run];
    const edges = (key.startsWith("curve:") && curve_edges) || this.runs[run].edges;
    if (packs.has(key) && !opened.has(key)) opened.set(key, Pack.open(packs.get(key), edges));
    return opened.get(key);
  }
}
