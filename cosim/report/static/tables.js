// The page of a study or of a hosting capacity: charts, and tables that sort by the column that is clicked.

import { openCharts } from "gridloop/charts.js";
import { make } from "gridloop/dom.js";
import { whileBusy } from "gridloop/state.js";

const inWords = new Intl.Collator("en", { numeric: true }).compare;
const asNumber = (text) => (text ? Number(text.replaceAll(",", "")) : NaN);

function sortBy(table, column) {
  const headers = [...table.tHead.rows[0].cells];
  const sign = headers[column].ariaSort === "descending" ? 1 : -1;
  for (const header of headers)
    header.ariaSort = header === headers[column] ? (sign > 0 ? "ascending" : "descending") : null;
  const rows = [...table.tBodies[0].rows]
    .map((row) => [row, row.cells[column].textContent.trim()])
    .map(([row, text]) => ({ row, text, value: asNumber(text) }));
  rows.sort(
    (a, b) =>
      Number.isNaN(a.value) - Number.isNaN(b.value) ||
      sign * (Number.isNaN(a.value) ? inWords(a.text, b.text) : a.value - b.value),
  );
  table.tBodies[0].append(...rows.map(({ row }) => row));
}

whileBusy(() => {
  for (const table of document.querySelectorAll("table.sortable"))
    for (const header of table.tHead.rows[0].cells)
      header.replaceChildren(make("button", { onclick: () => sortBy(table, header.cellIndex) }, header.textContent));
  // A server makes the page of any run that kept its tables.
  for (const link of location.protocol === "file:" ? [] : document.querySelectorAll("[data-served]")) {
    link.hidden = false;
    link.parentElement.replaceChildren(link);
  }
  openCharts();
});
