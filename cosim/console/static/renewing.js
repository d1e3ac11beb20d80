// Parts of the page that follow the run's status.

import { fill, make, pageData } from "gridloop/dom.js";

/** As `fill`, but an element stays if nothing in it would change, so that no click and no focus is lost. */
export function renew(element, ...children) {
  const fresh = make("div", {}, ...children);
  if (fresh.innerHTML !== element.innerHTML) fill(element, ...fresh.childNodes);
}

let zone;
/** The time of day on this computer's clock, in the scenario's zone as all other times of the page. */
export const timeOfDay = (date) => date.toLocaleTimeString("en-GB", { timeZone: (zone ??= pageData("about").clock.zone) });

/** The first few of some texts, and how many more there are. */
export const someOf = (texts, most = 4) => texts.slice(0, most).join(", ") + (texts.length > most ? ` and ${texts.length - most} more` : "");
