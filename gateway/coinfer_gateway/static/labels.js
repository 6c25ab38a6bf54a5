// The labels that a person gives, the way back through them, and what the sheet gets for an image.

import { labelKey, labelsOf, sameClass } from "./classes.js";
import { keep } from "./kept.js";
import { findings } from "./marks.js";
import { BAD, goodLabel, isOfPart, verdictOn } from "./parts.js";
import { isAnomaly, isMultiLabel, state } from "./state.js";

/** Each is an `image` and the label and marks that it had `before`, the newest last. */
export const acts = [];

/** The classes that the network puts forward, the likeliest first. */
export function candidatesOf(prediction) {
  if (isOfPart(prediction)) return [verdictOn(prediction)].filter(Boolean);
  return !prediction || prediction.decision === "unknown" ? [] : prediction.candidates;
}

export const proposal = (prediction) => candidatesOf(prediction)[0];

/**
 * A person's label, or else a sure answer under a current calibration. No guess is trained on.
 * A part's label is always a person's, since a threshold that labelled parts would confirm itself.
 */
export function sheetLabel({ label, prediction, reply }) {
  if (isOfPart(prediction)) return label ?? "";
  const stands = prediction?.decision === "sure" && reply.calibration === "current";
  return label ?? (stands ? prediction.label : "");
}

/** Whether a person has given an image a class or a mark, or has left it out. */
export const isLabelled = ({ label, marks }) => label !== null || marks !== null;

/** Not a sample, and not a file that is no image, unless there is a label to take back. */
export const mayLabel = (image) =>
  Boolean(image) && !image.truth && (!image.error?.ofFile || isLabelled(image));

export function needsReview(image) {
  if (image.label !== null || !image.prediction) return false;
  return isMultiLabel() ? (image.marks?.size ?? 0) < findings.length : !sheetLabel(image);
}

const ownClasses = () => (isAnomaly() ? [goodLabel(), BAD] : labelsOf(state.classes));

export function isNew(label) {
  if (isAnomaly()) return !ownClasses().some((each) => sameClass(each, label));
  return !state.classes.has(labelKey(label));
}

/** The classes that a person has given and the network does not have. */
export const newClasses = () =>
  [...new Set(state.images.map(({ label }) => label))].filter((label) => label && isNew(label));

export const knownClasses = () => [...ownClasses(), ...newClasses()];

export function setLabel(image, label, marks = null) {
  acts.push({ image, before: { label: image.label, marks: image.marks } });
  keep(Object.assign(image, { label, marks, draft: "" }));
}

/** Takes back the last act, and returns its image. */
export function undo() {
  const { image, before } = acts.pop();
  keep(Object.assign(image, { ...before, draft: "" }));
  return image;
}

/** Typed text that is a class's whole name becomes the label. Any other stays with its image. */
export function settleDraft(image) {
  const typed = labelKey(image?.draft ?? "");
  const label = typed && knownClasses().find((each) => labelKey(each) === typed);
  if (label) setLabel(image, label);
}

/** The images that were typed for, and have not been given that label. */
export const drafts = () => state.images.filter(({ draft }) => draft.trim());
