// What the user has chosen, which all views follow, and the work that is still to be drawn.

export class State {
  #listeners = [];

  constructor(values) {
    Object.assign(this, values);
  }

  /** Changes some values, and calls each listener to any of them once. */
  set(values) {
    const changed = Object.keys(values).filter((name) => this[name] !== values[name]);
    Object.assign(this, values);
    for (const [names, listener] of this.#listeners) if (names.some((name) => changed.includes(name))) listener();
  }

  on(names, listener) {
    this.#listeners.push([names, listener]);
  }
}

let pending = 0;

/** Marks the page as busy until `work` has ended and the browser has painted. */
export async function whileBusy(work) {
  pending++;
  document.body.setAttribute("aria-busy", true);
  try {
    return await work();
  } finally {
    requestAnimationFrame(() => setTimeout(() => document.body.setAttribute("aria-busy", --pending > 0)));
  }
}

/**
 * Wraps `work` so that it runs once at a time. Calls in the meantime make it run once more, on the newest state.
 * A source that has lost its connection rejects with an AbortError, and the view then stays as it is.
 */
export function oneAtATime(work) {
  let running = null;
  let again = false;
  async function run() {
    await null; // The other listeners to the same change come first.
    try {
      do {
        again = false;
        await work();
      } while (again);
    } catch (error) {
      if (error.name !== "AbortError") throw error;
    } finally {
      running = null;
    }
  }
  return () => {
    again = true;
    return (running ??= whileBusy(run));
  };
}
