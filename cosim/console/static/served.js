// A served run's page: the explorer at full resolution and, while the run goes on, the console around it.

import { ServerSource } from "gridloop/connection.js";
import { openControls } from "gridloop/controls.js";
import { byId, make } from "gridloop/dom.js";
import { openExplorer } from "gridloop/explorer.js";
import { follow } from "gridloop/following.js";
import { openLamps } from "gridloop/lamps.js";
import { openNotices } from "gridloop/notices.js";
import { State } from "gridloop/state.js";

const isWall = new URLSearchParams(location.search).has("wall");
document.documentElement.classList.toggle("wall", isWall);

/** What is known of the run and of the connection to it. */
const live = new State({
  status: null, // The run's own report, if it was started with --view.
  armed: null,
  ending: null,
  lostAt: null, // When the server last answered, once it no longer does.
  silentS: 0,
  behindS: 0,
  failure: null, // The error of the last request for values.
  heardAt: new Date(),
});
const source = new ServerSource((failure) => live.set({ failure }));
byId("banner").append(...["desk", "notices", "in-force"].map((id) => make("div", { id })));
const [session, progress] = await Promise.all([source.read("session"), source.read("progress")]);

// It is global, so that the browser's console can reach it.
const explorer = (window.explorer = await openExplorer(source));
live.set({ armed: progress.armed, ending: explorer.about.live ? null : progress.ending });
const page = { live, source, session, explorer, isWall, wasUnderWay: explorer.about.live };
openNotices(page);
if (page.wasUnderWay) {
  document.body.classList.add("console");
  openLamps(page);
  openControls(page);
}
follow(page, progress);
