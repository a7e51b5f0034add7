// What the other scripts share. Text enters the page only as text nodes, never as markup.
"use strict";

/** What the reader has chosen. `live.js` carries it over a reload. */
const view = history.state?.view ?? { filters: {}, pages: 1, unfolded: [], pair: {} };

const one = (selector, root = document) => root.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

/** Children can be nested in lists, and `null`, `undefined` and `false` are left out. */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return made;
}

const button = (label, onclick) => element("button", { type: "button", onclick }, label);

/** `options` are pairs of a value and a label. */
function fillSelect(select, options, chosen) {
  select.replaceChildren(...options.map(([value, label]) => new Option(label, value)));
  select.value = chosen;
  if (select.selectedIndex < 0) select.selectedIndex = 0;
}

function readData(root) {
  const script = root && one(":scope > script", root);
  return script && JSON.parse(script.textContent);
}

const rounded = (value, digits) =>
  String(Number.isInteger(value) ? value : Number(value.toPrecision(digits)));

const plural = (count, noun, nouns = `${noun}s`) =>
  `${count.toLocaleString("en")} ${count === 1 ? noun : nouns}`;

/** The first item for which `distance` is least. */
const nearest = (items, distance) =>
  items.reduce((best, item) => (distance(item) < distance(best) ? item : best));

/** Scrolls to a section, so that the browser's Back button returns. */
function goTo(id) {
  location.hash = id;
  const heading = one(`#${id} h2`);
  heading.tabIndex = -1;
  heading.focus({ preventScroll: true });
  heading.scrollIntoView();
}
