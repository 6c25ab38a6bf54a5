// Choosing the rule, and whether it can be used and is calibrated.

import { askAgain } from "./asking.js";
import { $, count, draw, h, notice, sentence } from "./dom.js";
import { onRender, render, ruleNamed, state } from "./state.js";
import { showTile } from "./tiles.js";

function chip({ name, available }) {
  const onchange = () => {
    state.rule = name;
    // The other images keep their answers, since asking thousands again takes time and quota.
    if (state.selected) askAgain([state.selected]);
    render();
  };
  const checked = name === state.rule ? "" : null;
  const input = h("input", { type: "radio", name: "rule", "data-key": name, checked, onchange });
  // A rule that cannot be used stays within reach, since choosing it is how one learns why.
  return h("label", { class: available ? "" : "unavailable" }, input, name);
}

function showCalibration(rule) {
  const { state: stage, reason, error, images } = state.gateway.calibrations[rule] ?? {};
  const share = Number((100 * error).toFixed(2));
  const aim = `Aims at ${share}% error, from ${count(images ?? 0, "image")}`;
  if (stage === "current") showTile("calibration", "Current", "", aim, "good");
  else if (stage === "stale") showTile("calibration", "Stale", "", reason, "warn");
  else showTile("calibration", "None", "", sentence(reason || `the rule ${rule} has none`));
}

onRender(() => {
  const rule = ruleNamed(state.rule);
  if (!rule) return;
  const usable = state.rules.map(({ name, available }) => [name, available]);
  draw($("#rules"), usable, () => state.rules.map(chip));
  const meaning = state.gateway.rules[rule.name];
  draw($("#rule-note"), [meaning, rule.reason], () => [
    meaning && h("p", {}, meaning),
    rule.reason && notice("warn", `It cannot be used now: ${rule.reason}`),
  ]);
  if (state.clients) showCalibration(rule.name);
});
