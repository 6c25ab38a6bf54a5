// The findings of a multi-label task, and the marks that a person gives an image for them.

import { labelKey } from "./classes.js";
import { inOrder } from "./dom.js";
import { isMultiLabel, onRender, state } from "./state.js";

/** As the sheet has them. An image's `marks` map names to these, and are never changed in place. */
export const [PRESENT, ABSENT, NOT_KNOWN] = [1, 0, -1];
const RANKS = ["present", "unsure", "absent"];

const spellings = new Map();
/** All that the page has met, in order. One whose sites are away can so still be marked. */
export const findings = [];

/** A finding in its first spelling. A new one joins `findings`. */
export function meet(name) {
  const key = labelKey(name);
  if (!spellings.has(key)) {
    spellings.set(key, name);
    findings.push(name);
    findings.sort(inOrder);
  }
  return spellings.get(key);
}

/** A prediction's, each with its `name`: the present ones first and the absent last. */
export const findingsOf = (prediction) =>
  Object.entries(prediction?.findings ?? {})
    .map(([name, finding]) => ({ ...finding, name: meet(name) }))
    .sort(
      (a, b) =>
        RANKS.indexOf(a.decision) - RANKS.indexOf(b.decision) || b.probability - a.probability,
    );

/** The marks that a person would give by agreeing with all that the network has decided. */
export const decidedIn = (prediction) =>
  new Map(
    findingsOf(prediction)
      .filter(({ decision }) => decision !== "unsure")
      .map(({ name, decision }) => [name, decision === "present" ? PRESENT : ABSENT]),
  );

export const unmarked = ({ marks }) => findings.filter((name) => !marks?.has(name));
export const markedAs = ({ marks }, mark) => findings.filter((name) => marks?.get(name) === mark);

/** What the sheet gets. No answer of the network has a part in it. */
export const sheetMarks = ({ marks }) => findings.map((name) => marks?.get(name) ?? NOT_KNOWN);

onRender(() => {
  if (!isMultiLabel()) return;
  for (const { label } of state.classes.values()) meet(label);
  // Until the network answers, the kind is only a guess.
  if (!state.clients) return;
  for (const image of state.images) {
    // A class that was given while the task was single-label says nothing of other findings.
    if (image.label) [image.marks, image.label] = [new Map([[meet(image.label), PRESENT]]), null];
    image.draft = "";
  }
});
