// Keeping a person's labels in this tab, so that the same files have them again after a reload.

import { FIRST_TASK, task } from "./api.js";
import { digestOf, recognise } from "./files.js";
import { ABSENT, NOT_KNOWN, PRESENT, meet } from "./marks.js";
import { MULTI_LABEL, state } from "./state.js";

const ANY_TASK = "coinfer-label";
const isFirstTask = !task || task === sessionStorage.getItem(FIRST_TASK);
const OF_TASK = isFirstTask ? "" : ` ${encodeURIComponent(task)}`;
/** A key is one of these and the JSON of [path, size, time, digest]. The digest may be absent. */
const [LABEL, MARKS] = [`${ANY_TASK}${OF_TASK}:`, `${ANY_TASK}-marks-1${OF_TASK}:`];
/**
 * Marks are stored as one sign for each name in this list, which only grows. With the names beside
 * each image, a full page would not fit in a tab's 5 MB. The 1 is the version of this format.
 */
const NAMES = `${ANY_TASK}-findings-1${OF_TASK}`;
const SIGNS = { [PRESENT]: "1", [ABSENT]: "0", [NOT_KNOWN]: "?" };

const storedNames = () => JSON.parse(sessionStorage.getItem(NAMES) ?? "[]");

function signsOf(marks) {
  const names = [...new Set([...storedNames(), ...marks.keys()])];
  sessionStorage.setItem(NAMES, JSON.stringify(names));
  return names.map((name) => SIGNS[marks.get(name)] ?? " ").join("");
}

function marksIn(signs) {
  const markOf = (sign) => [PRESENT, ABSENT, NOT_KNOWN].find((mark) => SIGNS[mark] === sign);
  const all = storedNames().map((name, place) => [name, markOf(signs[place])]);
  const given = all.filter(([, mark]) => mark !== undefined);
  return new Map(given.map(([name, mark]) => [meet(name), mark]));
}

function entry(key) {
  const [path, size, lastModified, digest] = JSON.parse(key.slice(key.indexOf(":") + 1));
  return { key, path, file: { size, lastModified }, digest, text: sessionStorage.getItem(key) };
}

const keys = () =>
  Object.keys(sessionStorage).filter((key) => key.startsWith(LABEL) || key.startsWith(MARKS));

/** The labels from before this page was loaded whose files have not been chosen again. */
export const unclaimed = new Set(keys().map(entry));
// Marks must show even if the network is away, and cannot say the task's kind.
if (keys().some((key) => key.startsWith(MARKS))) state.kind = MULTI_LABEL;

function write(image) {
  const { key, path, file, digest, label, marks } = image;
  if (key) sessionStorage.removeItem(key);
  const parts = [path, file.size, file.lastModified, ...(digest ? [digest] : [])];
  const [prefix, text] = marks ? [MARKS, signsOf(marks)] : [LABEL, label];
  image.key = text === null ? null : prefix + JSON.stringify(parts);
  if (image.key) sessionStorage.setItem(image.key, text);
}

/** The label is stored at once, and its file's digest as soon as that is known. */
export async function keep(image) {
  write(image);
  if (image.digest || !image.key) return;
  image.digest = await digestOf(image.file);
  write(image);
}

export async function restore(images) {
  for (const [image, kept] of await recognise(images, unclaimed, ({ digest }) => digest)) {
    unclaimed.delete(kept);
    const { key, text, digest } = kept;
    const given = key.startsWith(MARKS) ? { marks: marksIn(text) } : { label: text };
    keep(Object.assign(image, { key, digest, ...given }));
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
