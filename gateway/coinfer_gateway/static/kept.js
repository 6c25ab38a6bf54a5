// Keeping a person's labels in this tab, so that the same files have them again after a reload.

import { FIRST_TASK, task } from "./api.js";
import { digestOf, recognise } from "./files.js";

const ANY_TASK = "coinfer-label";
const isFirstTask = !task || task === sessionStorage.getItem(FIRST_TASK);
/** A key is this and the JSON of [path, size, time, digest]. The digest may be absent. */
const PREFIX = `${ANY_TASK}${isFirstTask ? "" : ` ${encodeURIComponent(task)}`}:`;

function entry(key) {
  const [path, size, lastModified, digest] = JSON.parse(key.slice(PREFIX.length));
  return { key, path, file: { size, lastModified }, digest, label: sessionStorage.getItem(key) };
}

const keys = () => Object.keys(sessionStorage).filter((key) => key.startsWith(PREFIX));

/** The labels from before this page was loaded whose files have not been chosen again. */
export const unclaimed = new Set(keys().map(entry));

function write(image) {
  const { key, path, file, digest, label } = image;
  if (key) sessionStorage.removeItem(key);
  const parts = [path, file.size, file.lastModified, ...(digest ? [digest] : [])];
  image.key = label === null ? null : PREFIX + JSON.stringify(parts);
  if (image.key) sessionStorage.setItem(image.key, label);
}

/** The label is stored at once, and its file's digest as soon as that is known. */
export async function keep(image) {
  write(image);
  if (image.digest || image.label === null) return;
  image.digest = await digestOf(image.file);
  write(image);
}

export async function restore(images) {
  for (const [image, kept] of await recognise(images, unclaimed, ({ digest }) => digest)) {
    unclaimed.delete(kept);
    keep(Object.assign(image, { key: kept.key, label: kept.label, digest: kept.digest }));
  }
}

/** In every task. */
export function forgetAll() {
  for (const key of Object.keys(sessionStorage))
    if (key.startsWith(ANY_TASK)) sessionStorage.removeItem(key);
  unclaimed.clear();
}

export function forgetUnclaimed() {
  for (const { key } of unclaimed) sessionStorage.removeItem(key);
  unclaimed.clear();
}
