// What has happened while the page was open.

import { labelsOf, nouns } from "./classes.js";
import { $, h, joined, named } from "./dom.js";

const EVENTS_KEPT = 100;
const NAMES_SHOWN = 8;

let absent = "";
let held = null;
const lost = new Set();

export function record(tone, ...text) {
  const time = h("time", {}, new Date().toLocaleTimeString());
  $("#activity").prepend(h("li", { class: tone }, ...text, time));
  $("#activity").children[EVENTS_KEPT]?.remove();
}

/** `service` is the one that does not answer, or "". */
export function followConnection(service) {
  if (service === absent) return;
  if (service) record("bad", `The ${service} is offline`);
  else record("good", `The ${absent} is back`);
  absent = service;
}

function recordClasses(tone, entries, what) {
  const labels = labelsOf(new Map(entries));
  if (!labels.length) return;
  const names = joined(labels.slice(0, NAMES_SHOWN).map(named), ", ");
  const rest = labels.length > NAMES_SHOWN && ` and ${labels.length - NAMES_SHOWN} more`;
  const [noun, verb] = labels.length > 1 ? [nouns()[1], "are"] : [nouns()[0], "is"];
  record(tone, `The ${noun} `, names, rest, ` ${verb} ${what}`);
}

export function followClasses(classes) {
  const before = held ?? classes;
  const gone = [...before].filter(([key]) => !classes.has(key));
  const { back = [], fresh = [] } = Object.groupBy(
    [...classes].filter(([key]) => !before.has(key)),
    ([key]) => (lost.delete(key) ? "back" : "fresh"),
  );
  recordClasses("bad", gone, "lost: no holder is ready");
  recordClasses("good", back, "back");
  recordClasses("good", fresh, "new");
  for (const [key] of gone) lost.add(key);
  held = classes;
}
