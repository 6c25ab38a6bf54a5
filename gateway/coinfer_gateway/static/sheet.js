// The sheet of labels that a client can train on, and not losing work before it is saved.

import { ofClasses, ofFindings, ofParts } from "./columns.js";
import { $, count, say, save } from "./dom.js";
import { drafts, isLabelled, mayLabel, needsReview, settleDraft } from "./labels.js";
import { isAnomaly, isMultiLabel, onRender, render, state } from "./state.js";
import { clear, isPending } from "./worklist.js";

const listed = () => state.images.filter(mayLabel);
const checked = () => state.images.filter(isLabelled);
const corrections = () =>
  JSON.stringify(checked().map(({ id, label, marks }) => [id, label, [...(marks ?? [])]]));

let saved = "";
const isUnsaved = () => drafts().length > 0 || (checked().length > 0 && corrections() !== saved);

/** Whether labels that are not downloaded may go, by the user's own word. */
export const mayDiscard = () =>
  !isUnsaved() || confirm("Your labels are not downloaded yet. Clear them?");

/** What a sheet that is downloaded now would lack. */
function gaps() {
  const awaited = state.images.filter((image) => isPending(image) && !isLabelled(image)).length;
  const open = isAnomaly() && state.images.filter(needsReview).length;
  const typed = drafts().length;
  return [
    awaited && `Answers are still coming, and ${count(awaited, "image")} would be blank.`,
    open && `Without the ${count(open, "part")} left to review, a threshold may be wrong.`,
    typed && `For ${count(typed, "image")} you typed a label and chose no class.`,
  ].filter(Boolean);
}

const layout = () => (isMultiLabel() ? ofFindings : isAnomaly() ? ofParts : ofClasses);

onRender(() => {
  const images = listed();
  const namesakes = images.length - new Set(images.map(({ path }) => path)).size;
  const notes = [
    ...layout().notes(images),
    "Save it beside the images, or beside their folder.",
    namesakes && "Some files share a name, and no client can tell them apart: choose their folder.",
  ];
  say($("#sheet-note"), notes.filter(Boolean).join(" "));
});

$("#download").addEventListener("click", () => {
  settleDraft(state.selected);
  render();
  if (gaps().length && !confirm([...gaps(), "Download the sheet as it is?"].join(" "))) return;
  const rows = layout().rows(listed());
  const lines = rows.map((cells) => `${cells.join(",")}\r\n`);
  // Excel needs the byte order mark to read accents.
  save(new Blob(["\ufeff", ...lines], { type: "text/csv" }), "labels.csv");
  saved = corrections();
});
$("#clear").addEventListener("click", () => {
  if (!mayDiscard()) return;
  say($("#intake-note"), "");
  clear();
  $("#drop").focus();
});
addEventListener("beforeunload", (event) => isUnsaved() && event.preventDefault());
