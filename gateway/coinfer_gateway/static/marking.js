// Marking each finding of an image as present, absent or not known, by keyboard or by touch.

import { $, count, draw, h, named } from "./dom.js";
import { focusCard } from "./grid.js";
import { isLabelled, mayLabel, setLabel } from "./labels.js";
import { ABSENT, NOT_KNOWN, PRESENT, decidedIn, findings, unmarked } from "./marks.js";
import { isMultiLabel, onRender, render, state } from "./state.js";
import { shownQuery, step } from "./worklist.js";

const CHOICES = [
  [PRESENT, "Present"],
  [ABSENT, "Absent"],
  [NOT_KNOWN, "Not known"],
];
const KEYS = { 1: PRESENT, 0: ABSENT, "?": NOT_KNOWN, "-": NOT_KNOWN };

const panel = $("#marking");
/** The image that the panel shows, and its marks as the panel left them. */
let edited = {};
/** The finding that a key marks. It is null past the last, so that a spare key changes nothing. */
let cursor;

const focusRow = () => $("#marks [aria-current]")?.focus();

function point(name) {
  cursor = name;
  render();
  focusRow();
}

/** Pairs of a name and its mark, as one act. A mark that is null is taken back. */
function give(changes) {
  const image = state.selected;
  if (changes.every(([name, mark]) => image.marks?.get(name) === mark)) return;
  const all = new Map([...(image.marks ?? []), ...changes]);
  const marks = new Map([...all].filter(([, mark]) => mark !== null));
  setLabel(image, null, marks.size ? marks : null);
  edited.marks = image.marks;
}

function leave(places) {
  step(places);
  focusCard();
  // On a phone the marks lie a screen below the picture, and nobody should confirm one unseen.
  $("#preview").scrollIntoView({ block: "nearest" });
}

function markAtCursor(mark) {
  if (!cursor) return;
  give([[cursor, mark]]);
  const below = findings.slice(findings.indexOf(cursor) + 1);
  point(below.find((name) => !state.selected.marks.has(name)) ?? below[0] ?? null);
}

function moveCursor(places) {
  const place = (cursor ? findings.indexOf(cursor) : findings.length) + places;
  point(findings[Math.min(Math.max(place, 0), findings.length - 1)]);
}

/** What the network is unsure of stays open, and the person is led to it. */
function confirmDecided() {
  const image = state.selected;
  if (image.label === "" || panel.hidden) return leave(1);
  give([...decidedIn(shownQuery().prediction)].filter(([name]) => !image.marks?.has(name)));
  const [open] = unmarked(image);
  if (open) point(open);
  else leave(1);
}

function restAbsent() {
  give(unmarked(state.selected).map((name) => [name, ABSENT]));
  leave(1);
}

function leaveOut() {
  setLabel(state.selected, "");
  leave(1);
}

function row(name, own, decided) {
  const isCurrent = name === cursor;
  const tabindex = name === (cursor ?? findings.at(-1)) ? 0 : -1;
  const choice = ([mark, text]) => {
    const isProposed = own === undefined && mark === decided;
    const onclick = () => {
      give([[name, mark === own ? null : mark]]);
      point(name);
    };
    const looks = isProposed && { class: "proposed", "aria-description": "the network's answer" };
    const button = { tabindex, "aria-pressed": mark === own, "data-key": `${mark} ${name}` };
    return h("button", { ...button, ...looks, onclick }, text);
  };
  const group = { role: "group", "aria-label": name, "aria-current": isCurrent || null };
  return h(
    "div",
    { ...group, tabindex, "data-key": `row ${name}` },
    named(name),
    h("span", { class: "chips" }, CHOICES.map(choice)),
  );
}

function standing(image) {
  const takeBack = () => {
    setLabel(image, null);
    leave(0);
  };
  const link = (text) => h("button", { class: "link", onclick: takeBack }, text);
  if (image.label === "") return ["You left this image out. ", link("Take that back")];
  const open = unmarked(image).length;
  const words = open
    ? `Until you mark ${open > 1 ? "them" : "it"}, the sheet has ${count(open, "finding")} as ` +
      "not known. An outline is the network's answer. "
    : "The sheet has these marks of yours. ";
  return [words, isLabelled(image) && link("Take yours back")];
}

onRender(() => {
  const image = state.selected;
  panel.hidden = !isMultiLabel() || !mayLabel(image) || !findings.length;
  if (panel.hidden) return;
  const isUndone = (name) => image.marks?.get(name) !== edited.marks?.get(name);
  if (image !== edited.image) cursor = unmarked(image)[0] ?? findings[0];
  else cursor = findings.find(isUndone) ?? cursor;
  edited = { image, marks: image.marks };
  const decided = decidedIn(shownQuery().prediction);
  const rows = findings.map((name) => [name, image.marks?.get(name), decided.get(name)]);
  draw($("#marks"), [rows, cursor], () => rows.map((each) => row(...each)));
  const open = unmarked(image).length;
  draw($("#marks-note"), [image.id, image.label, isLabelled(image), open], () => standing(image));
});

function actionOf({ key, shiftKey, target }) {
  const isOnButton = panel.contains(target) && target.matches("button");
  if (key === "Enter" && !isOnButton)
    return shiftKey && !panel.hidden ? restAbsent : confirmDecided;
  if (panel.hidden) return null;
  if (Object.hasOwn(KEYS, key)) return () => markAtCursor(KEYS[key]);
  return {
    Delete: leaveOut,
    Escape: focusCard,
    ArrowUp: () => moveCursor(-1),
    ArrowDown: () => moveCursor(1),
    ArrowLeft: () => leave(-1),
    ArrowRight: () => leave(1),
  }[key];
}

function onKey(event) {
  const { ctrlKey, metaKey, altKey, key, repeat } = event;
  const shortcut = (ctrlKey || metaKey || altKey) && !event.getModifierState("AltGraph");
  const action = isMultiLabel() && state.images.includes(state.selected) && actionOf(event);
  if (!action || shortcut) return;
  event.preventDefault();
  // A key that is held down would mark findings that nobody has looked for.
  if (!repeat || key.startsWith("Arrow")) action();
}

// On a card, these keys come before the grid's own.
for (const part of [$("#grid"), panel]) part.addEventListener("keydown", onKey, { capture: true });
$("#confirm").addEventListener("click", confirmDecided);
$("#rest-absent").addEventListener("click", restAbsent);
$("#leave-unmarked").addEventListener("click", leaveOut);
