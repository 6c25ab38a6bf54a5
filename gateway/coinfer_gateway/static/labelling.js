// Accepting and correcting labels, by keyboard or by touch. Each one moves on to the next image.

import { labelKey, labelsOf, sameClass } from "./classes.js";
import { $, draw, h, named } from "./dom.js";
import { focusCard } from "./grid.js";
import { onRender, render, state } from "./state.js";
import { candidatesOf, isOwn, proposal, setLabel, sheetLabel, step } from "./worklist.js";

const CHOICES_SHOWN = 12;

const field = $("#label");
let edited = null;
/** The place of the choice that Enter takes, once the arrow keys have moved it. */
let marked = null;

const isNew = (label) => !state.classes.has(labelKey(label));

/** The best matches of what is typed, and last the typed text itself, as a new class. */
function choices({ label, prediction }) {
  const typed = field.value.trim();
  const invented = state.images.map((image) => image.label);
  const all = [
    label,
    ...candidatesOf(prediction),
    ...labelsOf(state.classes),
    ...new Set(invented),
  ];
  const byKey = new Map(all.filter(Boolean).map((each) => [labelKey(each), each]));
  const wanted = labelKey(typed);
  const distance = (key) => (key === wanted ? 0 : key.startsWith(wanted) ? 1 : 2);
  const matches = [...byKey.keys()]
    .filter((key) => key.includes(wanted))
    .sort((a, b) => distance(a) - distance(b))
    .slice(0, CHOICES_SHOWN)
    .map((key) => byKey.get(key));
  return typed && !byKey.has(wanted) ? [...matches, typed] : matches;
}

/** For an unknown image, no class is put forward before the user types. */
const mark = ({ label, prediction }) =>
  marked ?? (field.value.trim() || label || proposal(prediction) ? 0 : -1);

function reset() {
  field.value = "";
  marked = null;
}

function give(label) {
  setLabel(state.selected, label);
  reset();
  step(label === null ? 0 : 1);
  focusCard();
}

function standing(image) {
  const { label, prediction } = image;
  if (label === "") return "You left this image out. Its label in the sheet is blank.";
  const written = sheetLabel(image);
  if (!written) return "Its label in the sheet is blank until you choose one.";
  const agreed = sameClass(written, proposal(prediction) ?? "");
  const whose = label === null ? "the network's word" : `${agreed ? "checked" : "chosen"} by you`;
  return ["In the sheet: ", h("b", {}, named(written)), `, ${whose}.`];
}

onRender(() => {
  const image = state.selected;
  $("#labelling").hidden = !isOwn(image) || (image.error?.ofFile && image.label === null);
  if (image !== edited) reset();
  edited = image;
  if (!isOwn(image)) return;
  const [labels, place] = [choices(image), mark(image)];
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
        isNew(label) && "New class: ",
        named(label),
      ),
    ),
  );
  field.setAttribute("aria-activedescendant", place < 0 ? "" : `choice-${place}`);
  draw($("#label-note"), [image.id, image.label, sheetLabel(image)], () => standing(image));
});

field.addEventListener("input", () => {
  marked = null;
  render();
});
field.addEventListener("keydown", (event) => {
  const places = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (places) {
    const last = choices(state.selected).length - 1;
    marked = Math.min(Math.max(mark(state.selected) + places, 0), last);
  } else if (event.key === "Escape") {
    reset();
    focusCard();
  } else return;
  event.preventDefault();
  render();
});
$("#labelling").addEventListener("submit", (event) => {
  event.preventDefault();
  const label = choices(state.selected)[mark(state.selected)];
  if (label) give(label);
});
$("#leave-out").addEventListener("click", () => give(""));

$("#grid").addEventListener("keydown", (event) => {
  const image = state.selected;
  const shortcut = (event.ctrlKey || event.metaKey) && !event.getModifierState("AltGraph");
  if (!isOwn(image) || shortcut) return;
  const accepted = image.label || proposal(image.prediction);
  const actions = {
    Enter: () => (accepted ? give(accepted) : $("#labelling").hidden ? step(1) : field.focus()),
    Delete: () => give(""),
    Backspace: () => give(null),
  };
  if (event.key in actions) {
    event.preventDefault();
    actions[event.key]();
  } else if (/^(\S|Dead|Process)$/u.test(event.key)) field.focus(); // The key then types there.
});
