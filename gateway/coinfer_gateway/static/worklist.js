// The user's images: their order, which one is selected, and the labels that a person gave them.

import { render, state } from "./state.js";

/** In the grid's order. */
export const GROUPS = {
  unsure: "warn",
  unknown: "odd",
  failed: "bad",
  uncalibrated: "",
  sure: "good",
  waiting: "",
};
const RANKS = Object.keys(GROUPS);

let numbered = 0;

/**
 * `status` is waiting, asking, answered or failed. `group` outlasts a new request, so that a card
 * stays in its place meanwhile. `label` is a person's: null if nobody has looked, "" if left out.
 */
export function newImage(file, path) {
  const key = `coinfer-label:${JSON.stringify([path, file.size, file.lastModified])}`;
  const label = sessionStorage.getItem(key);
  const previews = new Map();
  return { id: ++numbered, key, file, path, label, previews, status: "waiting", group: "waiting" };
}

/** The doubtful first. With no calibration, that means the least probable. */
export function sortedImages() {
  const doubt = (image) => (image.group === "uncalibrated" ? image.probability : 0);
  const rank = (image) => RANKS.indexOf(image.group);
  return state.images.toSorted((a, b) => rank(a) - rank(b) || doubt(a) - doubt(b));
}

export const isOwn = (image) => Boolean(image) && !image.truth;
export const isPending = (image) => image.status === "waiting" || image.status === "asking";

export function select(image) {
  state.selected = image;
  render();
}

/** Select the image so many places on, or the last one in that direction. */
export function step(places) {
  const images = sortedImages();
  const position = images.indexOf(state.selected) + places;
  select(images[Math.min(Math.max(position, 0), images.length - 1)]);
}

/** It is kept for this tab, so the same file has it again after a reload. */
export function setLabel(image, label) {
  image.label = label;
  if (label === null) sessionStorage.removeItem(image.key);
  else sessionStorage.setItem(image.key, label);
}

/** A doubtful answer is nothing to train on until a person has checked it. */
export function sheetLabel({ label, prediction }) {
  const stands = ["sure", "uncalibrated"].includes(prediction?.decision);
  return label ?? (stands ? proposal(prediction) : "");
}

/** The classes that the network puts forward, the likeliest first. */
export const candidatesOf = (prediction) =>
  !prediction || prediction.decision === "unknown" ? [] : prediction.candidates;

export const proposal = (prediction) => candidatesOf(prediction)[0];

export function clear() {
  for (const image of state.images) {
    image.request?.abort();
    setLabel(image, null);
    for (const { url } of image.previews.values()) URL.revokeObjectURL(url);
  }
  state.images = [];
  select(isOwn(state.selected) ? null : state.selected);
}
