// The classes that clients hold.

import { inOrder } from "./dom.js";
import { isMultiLabel } from "./state.js";

/** The task's word for one label, and for several. */
export const nouns = () => (isMultiLabel() ? ["finding", "findings"] : ["class", "classes"]);

/** Classes are matched by name, as the aggregator matches them. */
export const labelKey = (label) => label.normalize("NFKC").toUpperCase().toLowerCase().trim();
export const sameClass = (a, b) => labelKey(a) === labelKey(b);

/**
 * From each class's key to its first spelling and its number of images. A model may list a class of
 * which it has no image, and does not hold that. A finding is labelled even where no image has it.
 */
export function classesOf(clients) {
  const classes = new Map();
  for (const { labels, counts } of clients) {
    labels.forEach((label, index) => {
      if (!counts[index] && !isMultiLabel()) return;
      const entry = classes.get(labelKey(label)) ?? { label: label.trim(), images: 0 };
      entry.images += counts[index];
      classes.set(labelKey(label), entry);
    });
  }
  return new Map([...classes].sort(([a], [b]) => inOrder(a, b)));
}

export const labelsOf = (classes) => [...classes.values()].map(({ label }) => label);
