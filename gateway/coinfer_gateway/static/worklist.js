// The user's images: their order, which one is selected, and which of its answers is shown.

import { keep } from "./kept.js";
import { acts, settleDraft } from "./labels.js";
import { isAnomaly, render, state } from "./state.js";

/** In the grid's order. Where there is a flag, it makes the groups. */
export const GROUPS = {
  flagged: "bad",
  unsure: "warn",
  unknown: "odd",
  failed: "bad",
  uncalibrated: "",
  sure: "good",
  clear: "good",
  waiting: "",
};
const RANKS = Object.keys(GROUPS);

export function groupOf({ decision, flagged, anomaly }) {
  const lacksThreshold = anomaly !== undefined && decision === "uncalibrated";
  if (flagged === undefined || lacksThreshold) return decision;
  return flagged ? "flagged" : "clear";
}

let numbered = 0;

/**
 * A file to ask about under the chosen rule. `status` is waiting, asking, answered or failed.
 * `group` and `frame` outlast a new request, so that a card stays as it is meanwhile.
 */
const newQuery = (file) => ({
  id: ++numbered,
  file,
  rule: state.rule,
  status: "waiting",
  group: "waiting",
});

/**
 * An image is the query that its card and its row in the sheet show. `label` is a person's: null if
 * nobody has looked, "" if left out. In a multi-label task, `marks` take a class's place.
 * `draft` is typed and not yet given. `otherRules` has its queries under the rules that it was only
 * looked at with.
 */
export const newImage = (file, path) => ({
  ...newQuery(file),
  path,
  label: null,
  marks: null,
  draft: "",
  previews: new Map(),
  otherRules: new Map(),
});

/** The selected image's query under the chosen rule. */
export function shownQuery() {
  const { selected: image, rule } = state;
  if (!image?.rule || image.rule === rule || image.error?.ofFile) return image;
  if (!image.otherRules.has(rule)) image.otherRules.set(rule, newQuery(image.file));
  return image.otherRules.get(rule);
}

/** Such as "auto (blend)", where the rule that was asked for stood for another. */
export const ruleOf = ({ rule, reply }) =>
  !rule || rule === reply.rule ? reply.rule : `${rule} (${reply.rule})`;

/**
 * The doubtful first. With no calibration, that means the least probable class.
 * Of unsure findings, it is the `likeliest` that most needs a look. Of parts, it is the strangest.
 */
export function sortedImages() {
  if (isAnomaly()) return state.images.toSorted((a, b) => (b.anomaly ?? -1) - (a.anomaly ?? -1));
  const doubt = ({ group, probability, likeliest = 0 }) =>
    group === "uncalibrated" ? probability : -likeliest;
  const rank = (image) => RANKS.indexOf(image.group);
  const decision = (image) => RANKS.indexOf(image.decision);
  return state.images.toSorted(
    (a, b) => rank(a) - rank(b) || decision(a) - decision(b) || doubt(a) - doubt(b),
  );
}

export const isOwn = (image) => Boolean(image) && !image.truth;
export const isPending = (query) => query.status === "waiting" || query.status === "asking";

export function select(image) {
  if (image !== state.selected) settleDraft(state.selected);
  state.selected = image;
  render();
}

/** Select the image so many places on, or the last one in that direction. */
export function step(places) {
  const images = sortedImages();
  const position = images.indexOf(state.selected) + places;
  select(images[Math.min(Math.max(position, 0), images.length - 1)]);
}

export function clear() {
  for (const image of state.images) {
    image.request?.abort();
    keep(Object.assign(image, { label: null, marks: null, draft: "" }));
    for (const { url } of image.previews.values()) URL.revokeObjectURL(url);
  }
  state.images = [];
  acts.length = 0;
  select(isOwn(state.selected) ? null : state.selected);
}
