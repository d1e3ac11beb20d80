// A run's report.html: the explorer on the values inside the page.

import { pageData } from "gridloop/dom.js";
import { EmbeddedSource } from "gridloop/embedded.js";
import { openExplorer } from "gridloop/explorer.js";

// It is global, so that the browser's console can reach it.
window.explorer = await openExplorer(new EmbeddedSource(pageData("values")));
