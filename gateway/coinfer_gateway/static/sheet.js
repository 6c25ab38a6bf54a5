// The sheet of labels that a client can train on, and not losing work before it is saved.

import { $, count, say, save } from "./dom.js";
import { drafts, newClasses, settleDraft, sheetLabel } from "./labels.js";
import { onRender, render, state } from "./state.js";
import { clear, isPending, ruleOf } from "./worklist.js";

const COLUMNS = [
  "file",
  "label",
  "checked",
  "predicted",
  "probability",
  "decision",
  "rule",
  "request",
  "flagged",
];
const FORMULA = /^\s*[=+\-@＝＋－＠]/;

const listed = () => state.images.filter(({ error, label }) => !error?.ofFile || label !== null);
const checked = () => state.images.filter(({ label }) => label !== null);
const corrections = () => JSON.stringify(checked().map(({ id, label }) => [id, label]));

let saved = "";
const isUnsaved = () => drafts().length > 0 || (checked().length > 0 && corrections() !== saved);

/** Whether labels that are not downloaded may go, by the user's own word. */
export const mayDiscard = () =>
  !isUnsaved() || confirm("Your labels are not downloaded yet. Clear them?");

/** What a sheet that is downloaded now would lack. */
function gaps() {
  const awaited = state.images.filter((image) => isPending(image) && image.label === null).length;
  const typed = drafts().length;
  return [
    awaited && `Answers are still coming, and ${count(awaited, "image")} would be blank.`,
    typed && `For ${count(typed, "image")} you typed a label and chose no class.`,
  ].filter(Boolean);
}

/** No cell runs as a formula in a spreadsheet. A client takes the apostrophe off again. */
function cell(value = "") {
  if (typeof value === "number") return value.toFixed(4);
  return `"${FORMULA.test(value) ? "'" : ""}${value.replaceAll('"', '""')}"`;
}

const hasFlags = () => state.images.some(({ prediction }) => prediction?.flagged !== undefined);

function row(image) {
  const { label: predicted, probability, decision } = image.prediction ?? {};
  const looked = image.label === null ? "no" : "yes";
  return [
    image.path,
    sheetLabel(image),
    looked,
    predicted,
    probability,
    decision,
    image.reply ? ruleOf(image) : "",
    image.reply?.id,
    { true: "yes", false: "no" }[image.prediction?.flagged],
  ];
}

onRender(() => {
  const images = listed();
  const labelled = images.filter(sheetLabel);
  const own = labelled.filter(({ label }) => label).length;
  const blank = images.length - labelled.length;
  const namesakes = images.length - new Set(images.map(({ path }) => path)).size;
  const invented = newClasses();
  const isUncalibrated = images.some(({ prediction }) => prediction?.decision === "uncalibrated");
  const notes = [
    `The sheet labels ${count(labelled.length, "image")}, ${own} checked by you.`,
    blank && `It leaves ${blank} blank, which a client skips.`,
    invented.length && `New to the network: ${invented.join(", ")}.`,
    isUncalibrated && "Without a calibration, only the labels that you give or accept count.",
    "Save it beside the images, or beside their folder.",
    namesakes && "Some files share a name, and no client can tell them apart: choose their folder.",
  ];
  say($("#sheet-note"), notes.filter(Boolean).join(" "));
});

$("#download").addEventListener("click", () => {
  settleDraft(state.selected);
  render();
  if (gaps().length && !confirm([...gaps(), "Download the sheet as it is?"].join(" "))) return;
  const width = COLUMNS.length - (hasFlags() ? 0 : 1);
  const line = (cells) => `${cells.slice(0, width).map(cell).join(",")}\r\n`;
  const lines = [COLUMNS, ...listed().map(row)].map(line);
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
