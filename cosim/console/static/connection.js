// Requests to the server. Each address is relative, and so begins with the page's token.

/** A browser opens six connections to a server. The others stay free for the status and the emergency stop. */
const MAX_PARALLEL_READS = 3;
const READING_MS = 300_000;

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** The server's JSON answer. Rejects with an AbortError, whose `isRefusal` tells that the server did answer. */
export async function ask(address, deadlineMs, body = undefined) {
  const failure = (message, isRefusal) => Object.assign(new Error(message), { name: "AbortError", isRefusal });
  let response, text;
  try {
    response = await fetch(address, { method: body ? "POST" : "GET", body: JSON.stringify(body), signal: AbortSignal.timeout(deadlineMs) });
    text = await response.text();
  } catch {
    throw failure("The server does not answer.", false);
  }
  if (!response.ok) throw failure(text, true);
  return JSON.parse(text);
}

/** The explorer's source of values. `failed` is told of each request that fails. */
export class ServerSource {
  #reading = 0;
  #waiting = [];
  /** How long the last `series` took. */
  seriesMs = 0;

  constructor(failed) {
    this.failed = failed;
  }

  async series(run, wanted, first, end) {
    const began = performance.now();
    const answer = await this.read("series", { run, wanted, first, end });
    this.seriesMs = performance.now() - began;
    return answer;
  }

  frame = (run, keys, step) => this.read("frame", { run, keys, step });

  async read(address, body) {
    while (this.#reading >= MAX_PARALLEL_READS) await new Promise((resolve) => this.#waiting.push(resolve));
    this.#reading++;
    try {
      return await ask(address, READING_MS, body);
    } catch (error) {
      this.failed(error);
      throw error;
    } finally {
      this.#reading--;
      this.#waiting.shift()?.();
    }
  }
}
