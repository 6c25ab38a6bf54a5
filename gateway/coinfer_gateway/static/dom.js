// Building the page. Strings only ever become text nodes, so no name can be read as markup.

export const $ = (selector) => document.querySelector(selector);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (value != null) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat().filter((child) => child != null && child !== false);

export const h = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const shown = new WeakMap();

/** Redraw only if `state` has changed, and keep the keyboard's place by `data-key`. */
export function draw(element, state, build) {
  const text = JSON.stringify(state);
  if (shown.get(element) === text) return;
  shown.set(element, text);
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  element.replaceChildren(...present([build()]));
  if (key) element.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

/** A message in which `backticks` mark code. */
export function sentence(text) {
  const parts = (text.charAt(0).toUpperCase() + text.slice(1)).split("`");
  return parts.map((part, index) => (index % 2 ? h("code", {}, part) : part));
}

/** Show a message, or hide the element if there is none. */
export function say(element, text) {
  element.hidden = !text;
  draw(element, text ?? "", () => sentence(text ?? ""));
}

export const empty = (text) => h("p", { class: "empty" }, sentence(text));
export const notice = (tone, text) => h("p", { class: `notice ${tone}` }, sentence(text));
export const badge = (tone, text) => h("span", { class: `badge ${tone}` }, text);
export const clip = (text) => h("bdi", { class: "clip", title: text }, text);
export const bar = (share) => h("span", { class: "bar" }, h("span", { "--share": share }));
export const number = (text, tag = "td") => h(tag, { class: "number" }, text);
export const percent = (share, digits = 1) => `${(100 * share).toFixed(digits)}%`;
export const count = (n, one, many = `${one}s`) =>
  `${n.toLocaleString("en")} ${n === 1 ? one : many}`;

export function table(headers, rows) {
  const cells = headers.map((header) => (header instanceof Node ? header : h("th", {}, header)));
  return h("table", {}, h("thead", {}, h("tr", {}, cells)), h("tbody", {}, rows));
}

/** Classes are matched by name, as the aggregator matches them. */
export const labelKey = (label) => label.normalize("NFKC").toUpperCase().toLowerCase().trim();
