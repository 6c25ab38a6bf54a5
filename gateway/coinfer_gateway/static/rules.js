// Choosing the rule, and whether it can be used and is calibrated.

import { $, count, draw, h, notice, sentence } from "./dom.js";
import { score } from "./parts.js";
import { isAnomaly, isMultiLabel, onRender, render, ruleNamed, state } from "./state.js";
import { showTile } from "./tiles.js";
import { isOwn } from "./worklist.js";

const NAMES_SHOWN = 2;

/** The name of the rule that the user last tried to choose. */
let tried = "";

function chip({ name, available }) {
  const onclick = () => {
    tried = name;
    if (available) state.rule = name;
    render();
  };
  const input = h("input", { type: "radio", name: "rule", value: name, "data-key": name, onclick });
  // A rule that cannot be used stays within reach, since trying it is how one learns why.
  return h("label", { class: available ? "" : "unavailable" }, input, name);
}

const share = (value) => `${Number((100 * value).toFixed(2))}%`;

/** Bad parts may have lowered the threshold, and then `error` no longer bounds the false alarms. */
function aimOfThreshold({ threshold, error, flag_level: found, images }) {
  const goal = found
    ? `${share(found)} of bad parts or more`
    : `at most ${share(error)} of good parts`;
  return `Above ${score(threshold)} it aims to flag ${goal}, from ${count(images, "image")}`;
}

function aimOf(calibration) {
  if (isAnomaly()) return aimOfThreshold(calibration);
  const { error, miss, images } = calibration;
  const never = Object.keys(calibration.never_sure ?? {});
  const few = never.length > NAMES_SHOWN ? count(never.length, "finding") : never.join(" or ");
  const [goal, lack] = isMultiLabel()
    ? [`to miss at most ${share(miss)} of each finding`, `For ${few} it never says present`]
    : [`at ${share(error)} error`, `Never sure of ${never.join(", ")}`];
  const aim = `Aims ${goal}, from ${count(images ?? 0, "image")}`;
  return never.length ? `${aim}. ${lack}` : aim;
}

function showCalibration(rule) {
  const calibration = state.gateway.calibrations[rule] ?? {};
  const { state: stage, reason } = calibration;
  if (stage === "current") showTile("calibration", "Current", "", aimOf(calibration), "good");
  else if (stage === "stale") showTile("calibration", "Stale", "", reason, "warn");
  else showTile("calibration", "None", "", sentence(reason || `the rule ${rule} has none`));
}

onRender(() => {
  const rule = ruleNamed(state.rule);
  if (!rule) return;
  const usable = state.rules.map(({ name, available }) => [name, available]);
  draw($("#rules"), usable, () => state.rules.map(chip));
  for (const input of $("#rules").querySelectorAll("input"))
    input.checked = input.value === rule.name;
  const meaning = state.gateway.rules[rule.name];
  const refused = [ruleNamed(tried), rule].find((each) => each?.reason);
  const own = isOwn(state.selected) && state.selected.rule !== rule.name && state.selected.rule;
  draw($("#rule-note"), [meaning, refused, own], () => [
    meaning && h("p", {}, meaning),
    own && h("p", {}, `The card and the sheet keep the answer of ${own} until you ask all again.`),
    refused && notice("warn", h("b", {}, refused.name), ` cannot be used now: ${refused.reason}`),
  ]);
  if (state.clients) showCalibration(rule.name);
});
