// Parts of the page that follow the run's status.

import { fill, make } from "gridloop/dom.js";

/** Like `fill`, but unchanged content is not replaced, so that no click and no focus is lost. */
export function renew(element, ...children) {
  const fresh = make("div", {}, ...children);
  if (fresh.innerHTML !== element.innerHTML) fill(element, ...fresh.childNodes);
}

/** The time of day on this computer's clock. It names its zone, which may not be the scenario's. */
export const timeOfDay = (date) => date.toLocaleTimeString("en-GB", { timeZoneName: "short" });

/** The first few of some texts, and how many more there are. */
export const someOf = (texts, most = 4) => texts.slice(0, most).join(", ") + (texts.length > most ? ` and ${texts.length - most} more` : "");
