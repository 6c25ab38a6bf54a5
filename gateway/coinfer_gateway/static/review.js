// Where a person stands: what is left to review, what was typed in vain, and the last act to undo.

import { $, count, draw, h, joined, named, notice } from "./dom.js";
import { nameIn } from "./files.js";
import { marksLine } from "./findings.js";
import { focusCard } from "./grid.js";
import { acts, drafts, isLabelled, isNew, needsReview, undo } from "./labels.js";
import { isAnomaly, onRender, state } from "./state.js";
import { isPending, select, sortedImages } from "./worklist.js";

const DRAFTS_SHOWN = 3;

function goTo(image) {
  select(image);
  focusCard();
}

const undoLast = () => acts.length > 0 && goTo(undo());
const fileOf = (image) => named(nameIn(image.path));
const link = (onclick, ...text) => h("button", { class: "link", onclick }, text);

/** The next one after the selected image, and after the last the first. */
function goToNextInDoubt() {
  const images = sortedImages();
  const later = images.slice(images.indexOf(state.selected) + 1);
  goTo(later.find(needsReview) ?? images.find(needsReview));
}

function lastAct({ image }) {
  const { label } = image;
  const button = h("button", { "data-key": "undo", onclick: undoLast }, "Undo");
  const marks = image.marks && h("b", {}, marksLine(image));
  if (marks) return notice("", "You marked ", fileOf(image), ": ", marks, ".", button);
  if (label === null) return notice("", "You took back the label of ", fileOf(image), ".", button);
  if (!label) return notice("", "You left out ", fileOf(image), ".", button);
  const name = h("b", {}, named(label));
  if (!isNew(label)) return notice("", "You labelled ", fileOf(image), " as ", name, ".", button);
  const what = isAnomaly() ? " the defect " : " the new class ";
  return notice("warn", "You gave ", fileOf(image), what, name, ".", button);
}

function notGiven(images) {
  const each = images
    .slice(0, DRAFTS_SHOWN)
    .map((image) => ["“", named(image.draft), "” for ", link(() => goTo(image), fileOf(image))]);
  const rest = images.length > DRAFTS_SHOWN && ` and ${images.length - DRAFTS_SHOWN} more`;
  return notice("warn", "You typed ", joined(each, ", "), rest, ", and chose no class.");
}

onRender(() => {
  const left = state.images.filter(needsReview).length;
  const isDone = state.images.every((image) => isLabelled(image) || !isPending(image));
  draw($("#review"), [left, isDone], () => {
    if (left) return link(goToNextInDoubt, `${count(left, "image")} left to review`);
    return isDone && "Nothing is left to review";
  });

  const act = acts.at(-1);
  const label = act?.image.label;
  const typed = drafts().filter((image) => image !== state.selected);
  const given = [act?.image.id, label, label && isNew(label), [...(act?.image.marks ?? [])]];
  const parts = [given, typed.map((image) => [image.id, image.draft])];
  draw($("#last-act"), parts, () => [typed.length > 0 && notGiven(typed), act && lastAct(act)]);
});

addEventListener("keydown", (event) => {
  const { key, target, ctrlKey, metaKey, shiftKey, repeat } = event;
  const undoes = key === "Backspace" || (key === "z" && (ctrlKey || metaKey) && !shiftKey);
  if (!undoes || state.locked || target.matches("#label, select")) return;
  event.preventDefault();
  if (!repeat) undoLast();
});
