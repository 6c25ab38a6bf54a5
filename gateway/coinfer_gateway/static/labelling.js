// Accepting and correcting labels, by keyboard or by touch. Each one moves on to the next image.

import { labelKey, sameClass } from "./classes.js";
import { $, draw, h, named } from "./dom.js";
import { focusCard } from "./grid.js";
import {
  candidatesOf,
  isNew,
  knownClasses,
  mayLabel,
  proposal,
  setLabel,
  settleDraft,
  sheetLabel,
} from "./labels.js";
import { isAnomaly, isMultiLabel, onRender, render, state } from "./state.js";
import { isOwn, shownQuery, step } from "./worklist.js";

const CHOICES_SHOWN = 12;
const DOUBLE_TAP_MS = 350;
const DOUBLE_TAP_PIXELS = 20;

const field = $("#label");
let edited = null;
/** The place of the choice that Enter takes, once the arrow keys have moved it. */
let marked = null;
/** Whether typing began on a card. As in a spreadsheet, ← then leaves the image. */
let fromCard = false;
let lastClick = null;

const typed = () => state.selected.draft.trim();
const offered = () => state.selected.label || proposal(shownQuery().prediction);

/** The best matches of what is typed, and last the typed text itself, as a new class. */
function choices() {
  const likely = [state.selected.label, ...candidatesOf(shownQuery().prediction)];
  // Good and bad keep their places from one part to the next.
  const all = isAnomaly() ? [...knownClasses(), ...likely] : [...likely, ...knownClasses()];
  const byKey = new Map(all.filter(Boolean).map((each) => [labelKey(each), each]));
  const wanted = labelKey(typed());
  const distance = (key) => (key === wanted ? 0 : key.startsWith(wanted) ? 1 : 2);
  const matches = [...byKey.keys()]
    .filter((key) => key.includes(wanted))
    .sort((a, b) => distance(a) - distance(b))
    .slice(0, CHOICES_SHOWN)
    .map((key) => byKey.get(key));
  return wanted && !byKey.has(wanted) ? [...matches, typed()] : matches;
}

/** For an unknown image, no class is put forward before the user types. */
const mark = () =>
  marked ?? (typed() ? 0 : choices().findIndex((label) => sameClass(label, offered() ?? "")));

function give(label) {
  setLabel(state.selected, label);
  marked = null;
  step(label === null ? 0 : 1);
  focusCard();
}

function standing(image) {
  const { label, prediction } = image;
  const remove = label !== null && [
    " ",
    h("button", { type: "button", class: "link", onclick: () => give(null) }, "Take that back"),
  ];
  if (label === "") return ["You left this image out. Its label in the sheet is blank.", remove];
  const written = sheetLabel(image);
  if (!written) return "Its label in the sheet is blank until you choose one.";
  const agreed = sameClass(written, proposal(prediction) ?? "");
  const whose = label === null ? "the network's word" : `${agreed ? "checked" : "chosen"} by you`;
  return ["In the sheet: ", h("b", {}, named(written)), `, ${whose}.`, remove];
}

onRender(() => {
  const image = state.selected;
  $("#labelling").hidden = isMultiLabel() || !mayLabel(image);
  if (image !== edited) marked = null;
  edited = image;
  if (!isOwn(image) || isMultiLabel()) return;
  if (field.value !== image.draft) field.value = image.draft;
  const [labels, place] = [choices(), mark()];
  draw($("#choices"), [labels, labels.map(isNew), place], () =>
    labels.map((label, index) =>
      h(
        "button",
        {
          type: "button",
          role: "option",
          id: `choice-${index}`,
          tabindex: -1,
          "aria-selected": index === place,
          onclick: () => give(label),
        },
        isNew(label) && (isAnomaly() ? "Defect: " : "New class: "),
        named(label),
      ),
    ),
  );
  field.setAttribute("aria-activedescendant", place < 0 ? "" : `choice-${place}`);
  draw($("#label-note"), [image.id, image.label, sheetLabel(image)], () => standing(image));
});

/** The places by which a key moves from this image, if it does not move the caret. */
function leaves({ key, shiftKey }) {
  if (shiftKey) return 0;
  if (key === "ArrowRight") return field.selectionStart === field.value.length ? 1 : 0;
  return key === "ArrowLeft" && (fromCard || !field.value) ? -1 : 0;
}

field.addEventListener("input", () => {
  state.selected.draft = field.value;
  marked = null;
  render();
});
for (const kind of ["pointerdown", "blur"]) field.addEventListener(kind, () => (fromCard = false));
field.addEventListener("keydown", (event) => {
  if (event.isComposing) return;
  const places = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (places) marked = Math.min(Math.max(mark() + places, 0), choices().length - 1);
  else if (leaves(event)) {
    const onwards = leaves(event);
    settleDraft(state.selected);
    step(onwards);
    focusCard();
  } else if (event.key === "Escape") {
    [state.selected.draft, marked] = ["", null];
    focusCard();
  } else if (!(event.key === "Enter" && event.repeat)) return;
  event.preventDefault();
  render();
});
$("#labelling").addEventListener("submit", (event) => {
  event.preventDefault();
  const label = choices()[mark()];
  if (label) give(label);
});
$("#leave-out").addEventListener("click", () => give(""));

$("#grid").addEventListener("keydown", (event) => {
  const shortcut = (event.ctrlKey || event.metaKey) && !event.getModifierState("AltGraph");
  if (!isOwn(state.selected) || shortcut || isMultiLabel()) return;
  const type = () => {
    field.focus();
    fromCard = true;
  };
  const accept = () => {
    if (offered() && !typed()) give(offered());
    else if ($("#labelling").hidden) step(1);
    else type();
  };
  const action = { Enter: accept, Delete: () => give("") }[event.key];
  if (action) {
    event.preventDefault();
    // A key that is held down would label images that nobody has seen.
    if (!event.repeat) action();
  } else if (/^(\S|Dead|Process)$/u.test(event.key)) {
    type();
    field.select(); // The key then types there, over what was typed on an earlier visit.
  }
});

/** Not every browser counts taps as it counts clicks. */
function isSecond(event) {
  if (event.detail > 1) return true;
  if (!lastClick?.byTouch) return false;
  const distance = Math.hypot(event.x - lastClick.x, event.y - lastClick.y);
  return event.timeStamp - lastClick.time < DOUBLE_TAP_MS && distance < DOUBLE_TAP_PIXELS;
}

/** After the first half of a double click, the second lands on whatever has moved under it. */
function dropSecond(event) {
  const labels = Boolean(event.target.closest(":is(#labelling, #marking, #last-act) button"));
  if (isSecond(event) && (labels || lastClick?.labels)) {
    event.preventDefault();
    event.stopPropagation();
  } else if (event.type === "click") {
    const { x, y, timeStamp: time, pointerType } = event;
    lastClick = { x, y, time, labels, byTouch: pointerType === "touch" };
  }
}
for (const kind of ["mousedown", "click"]) addEventListener(kind, dropSecond, { capture: true });
