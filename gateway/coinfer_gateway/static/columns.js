// What the sheet holds for each kind of task: its `rows` of cells, and `notes` that sum them up.

import { sameClass } from "./classes.js";
import { count } from "./dom.js";
import { newClasses, sheetLabel } from "./labels.js";
import { NOT_KNOWN, findings, findingsOf, sheetMarks } from "./marks.js";
import { goodLabel } from "./parts.js";
import { groupOf, ruleOf } from "./worklist.js";

const FORMULA = /^\s*[=+\-@＝＋－＠]/;

/** No cell runs as a formula in a spreadsheet. A client takes the apostrophe off again. */
function cell(value = "") {
  if (typeof value === "number") return value.toFixed(4);
  return `"${FORMULA.test(value) ? "'" : ""}${value.replaceAll('"', '""')}"`;
}

const isKnown = (mark) => mark !== NOT_KNOWN;
const yesOrNo = (flagged) => ({ true: "yes", false: "no" })[flagged];
const request = (image) => [image.reply ? ruleOf(image) : "", image.reply?.id];

function classRow(image) {
  const { label: predicted, probability, decision, flagged } = image.prediction ?? {};
  const given = [image.path, sheetLabel(image), image.label === null ? "no" : "yes"];
  return [...given, predicted, probability, decision, ...request(image), yesOrNo(flagged)];
}

export const ofClasses = {
  rows(images) {
    const header = "file label checked predicted probability decision rule request".split(" ");
    if (images.some(({ prediction }) => prediction?.flagged !== undefined)) header.push("flagged");
    return [header, ...images.map(classRow)].map((row) => row.slice(0, header.length).map(cell));
  },
  notes(images) {
    const labelled = images.filter(sheetLabel);
    const own = labelled.filter(({ label }) => label).length;
    const blank = images.length - labelled.length;
    const invented = newClasses();
    const isUncalibrated = images.some(({ prediction }) => prediction?.decision === "uncalibrated");
    return [
      `The sheet labels ${count(labelled.length, "image")}, ${own} checked by you.`,
      blank && `It leaves ${blank} blank, which a client skips.`,
      invented.length && `New to the network: ${invented.join(", ")}.`,
      isUncalibrated && "Without a calibration, only the labels that you give or accept count.",
    ];
  },
};

export const ofParts = {
  rows(images) {
    const row = (image) => {
      const { anomaly, flagged } = image.prediction ?? {};
      return [image.path, image.label ?? "", anomaly, yesOrNo(flagged), ...request(image)];
    };
    const header = ["file", "label", "anomaly", "flagged", "rule", "request"];
    return [header, ...images.map(row)].map((cells) => cells.map(cell));
  },
  notes(images) {
    const labelled = images.filter(({ label }) => label);
    const good = labelled.filter(({ label }) => sameClass(label, goodLabel())).length;
    const isOpen = images.some(({ label }) => label === null);
    return [
      "Only the labels that you give or accept count.",
      `The sheet has ${count(good, "good part")} and ${labelled.length - good} bad.`,
      isOpen && "Label them all, since the strangest alone would set a wrong threshold.",
    ];
  },
};

/** One cell of words, which no program could take for a person's marks. */
function predicted({ prediction }) {
  if (!prediction) return "";
  const each = findingsOf(prediction).map(
    ({ name, decision, probability }) => `${name} ${decision} (${probability.toFixed(4)})`,
  );
  return `${groupOf(prediction)}, ${prediction.decision}: ${each.join(", ")}`;
}

export const ofFindings = {
  /** No mark is left blank, since in some sheets a blank means absent. */
  rows(images) {
    const columns = findings.map((name) => `finding: ${name}`);
    const row = (image) => [
      cell(image.path),
      ...sheetMarks(image),
      ...[predicted(image), ...request(image)].map(cell),
    ];
    return [["file", ...columns, "predicted", "rule", "request"].map(cell), ...images.map(row)];
  },
  notes(images) {
    const known = images.map(({ marks }) => [...(marks?.values() ?? [])].filter(isKnown).length);
    const labelled = known.filter(Boolean);
    const partly = labelled.filter((size) => size < findings.length).length;
    const blank = images.length - labelled.length;
    return [
      "Only the marks that you give or confirm count.",
      `The sheet labels ${count(labelled.length, "image")}${partly ? `, ${partly} in part` : ""}.`,
      blank && `It has nothing for ${blank}, which a client skips.`,
    ];
  },
};
