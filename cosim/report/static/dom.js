// Small helpers for the page's elements. Text only ever enters as text nodes, so names from users' files stay text.

export const byId = (id) => document.getElementById(id);

/** The data that the page was written with. */
export const pageData = (name) => JSON.parse(byId(`data-${name}`).textContent);

/** A new element. Properties that begin with "on" are listeners, and the others are attributes. */
export function make(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null) element.setAttribute(name, value);
  }
  fill(element, ...children);
  return element;
}

/** Replaces the children, leaving out those that are null, false or empty. */
export const fill = (element, ...children) => element.replaceChildren(...children.flat(3).filter(Boolean));

/** Buttons of which one is pressed. `options` are pairs of a value and its label. */
export function choice(options, chosen, choose) {
  return options.map(([value, label]) =>
    make("button", { "aria-pressed": value === chosen, onclick: () => choose(value) }, label),
  );
}

/** The size of 1 rem in pixels. */
export const rem = () => parseFloat(getComputedStyle(document.documentElement).fontSize);

/** A colour of the style sheet. */
export const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();

/** Shows `content` beside the pointer of a mouse event, or hides the tip if there is none. */
export function showTip(event, ...content) {
  const tip = byId("tip");
  fill(tip, ...content);
  tip.hidden = !tip.firstChild;
  if (tip.hidden) return;
  const place = (at, size, room) => `${at + size + 24 > room ? Math.max(at - size - 12, 0) : at + 14}px`;
  tip.style.left = place(event.clientX, tip.offsetWidth, innerWidth);
  tip.style.top = place(event.clientY, tip.offsetHeight, innerHeight);
}

/** Calls `clicked` for a click, but not at the end of a drag. */
export function onTap(element, clicked) {
  let down = null;
  element.addEventListener("pointerdown", (event) => (down = event), true);
  const up = (event) =>
    down && Math.hypot(event.clientX - down.clientX, event.clientY - down.clientY) < 5 && clicked(event);
  element.addEventListener("pointerup", up, true);
}

/** Makes the header's tabs show their pages. Returns the function that opens a page by its id. */
export function openTabs() {
  const tabs = [...document.querySelectorAll("nav [data-page]")];
  function open(id) {
    for (const tab of tabs) {
      tab.setAttribute("aria-pressed", tab.dataset.page === id);
      byId(tab.dataset.page).hidden = tab.dataset.page !== id;
    }
  }
  for (const link of document.querySelectorAll("[data-page]"))
    link.addEventListener("click", () => open(link.dataset.page));
  open(tabs[0].dataset.page);
  return open;
}
