// The search field, which finds elements by their name, their table and their index.

import { byId, fill, make } from "gridloop/dom.js";
import { identifier, label, noun } from "gridloop/grid.js";

const MAX_FOUND = 12;
const folded = (text) => text.toLowerCase().split(/\s+/).filter(Boolean).join(" ");

export function openSearch(grid, goTo) {
  const [input, list] = [byId("search"), byId("found")];
  let [entries, found, active] = [null, [], 0];

  function search() {
    entries ??= [...grid.byIdentifier.values()].map((element) => {
      const names = [element.name, identifier(element), `${noun(element.table)} ${element.index}`].map(folded);
      return { element, names, text: names.join("\n") };
    });
    const wanted = folded(input.value);
    const words = wanted.split(" ");
    const rank = ({ names, text }) =>
      names.includes(wanted)
        ? 0
        : names.some((name) => name.endsWith(` ${wanted}`))
          ? 1
          : text.includes(wanted)
            ? 2
            : 3;
    const matches = wanted ? entries.filter(({ text }) => words.every((word) => text.includes(word))) : [];
    found = matches
      .map((entry) => [rank(entry), entry.element])
      .sort((a, b) => a[0] - b[0])
      .slice(0, MAX_FOUND)
      .map(([, element]) => element);
    active = 0;
    show();
  }
  function show() {
    list.hidden = !input.value.trim();
    const option = (element, n) =>
      make(
        "li",
        { role: "option", "aria-selected": n === active, onpointerdown: () => choose(element) },
        label(element),
        make("small", {}, identifier(element)),
      );
    fill(list, found.length ? found.map(option) : make("li", {}, "No element has that name."));
  }
  function choose(element) {
    input.value = "";
    search();
    goTo(element);
  }
  input.addEventListener("input", search);
  input.addEventListener("focus", search);
  input.addEventListener("blur", () => (list.hidden = true));
  input.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && found.length) choose(found[active]);
    if (!event.key.match(/^Arrow(Up|Down)$/) || !found.length) return;
    event.preventDefault();
    active = (active + found.length + (event.key === "ArrowUp" ? -1 : 1)) % found.length;
    show();
  });
}
