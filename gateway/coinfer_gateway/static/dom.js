// Building the page. Strings only ever become text nodes, so no name can be read as markup.

export const $ = (selector) => document.querySelector(selector);

const present = (children) =>
  children.flat(Infinity).filter((child) => child != null && child !== false);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (value != null) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

export const h = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const shown = new WeakMap();

/** Redraw only if `state` has changed, and keep the keyboard's place by `data-key`. */
export function draw(element, state, build) {
  const text = JSON.stringify(state ?? null);
  if (shown.get(element) === text) return;
  shown.set(element, text);
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  element.replaceChildren(...present([build()]));
  if (key) element.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** Show a message, or hide the element if there is none. */
export function say(element, text) {
  element.hidden = !text;
  draw(element, text, () => sentence(text ?? ""));
}

/** Scroll to an element, unless so many of its first pixels are in view, or will be as it fills. */
export function reveal(element, pixels = 400) {
  const { top } = element.getBoundingClientRect();
  if (top < 0 || top + pixels > innerHeight) element.scrollIntoView();
}

export function save(blob, name) {
  const link = h("a", { href: URL.createObjectURL(blob), download: name });
  link.click();
  URL.revokeObjectURL(link.href);
}

/** A class, client or file, in full: names often differ only at their ends. */
export function named(text) {
  const words = text.split(/(?<=[_/])(?=.)/u);
  return h("bdi", { class: "name" }, words[0], ...words.slice(1).map((word) => [h("wbr"), word]));
}

export const joined = (nodes, between) => nodes.map((node, index) => [index ? between : "", node]);
export const code = (text) => h("code", {}, text);
export const empty = (...parts) => h("p", { class: "empty" }, parts);
export const hint = (...parts) => h("p", { class: "muted small" }, parts);
export const notice = (tone, ...parts) => h("p", { class: `notice ${tone}` }, parts);
export const badge = (tone, text) => h("span", { class: `badge ${tone}` }, text);
export const bar = (share) => h("span", { class: "bar" }, h("span", { "--share": share }));
export const number = (text, tag = "td") => h(tag, { class: "number" }, text);
export const percent = (share, digits = 1) => `${(100 * share).toFixed(digits)}%`;
export const count = (n, one, many = `${one}s`) =>
  `${n.toLocaleString("en")} ${n === 1 ? one : many}`;
export const inOrder = new Intl.Collator("en", { numeric: true }).compare;

export const failure = (tone, message, retry) =>
  notice(
    tone,
    sentence(message),
    retry && h("button", { "data-key": "retry", onclick: retry }, "Try again"),
  );

export function table(headers, rows) {
  const cells = headers.map((header) => (header instanceof Node ? header : h("th", {}, header)));
  return h("table", {}, h("thead", {}, h("tr", {}, cells)), h("tbody", {}, rows));
}
