// One audit's report.

import { call } from "./api.js";
import { $, badge, count, h, number, say, sentence, svg, table } from "./dom.js";

const TONES = { leaks: "bad", "no leak found": "good", "too little data": "warn", failed: "bad" };

export const subject = (audit) => audit.client ?? "Whole network";

export function outcome({ verdict, state }) {
  return badge(TONES[verdict ?? state] ?? "", verdict ?? state);
}

async function download(id) {
  // A plain link could not carry the API key.
  try {
    const page = await (await call(`v1/audits/${encodeURIComponent(id)}/report.html`)).blob();
    const link = h("a", { href: URL.createObjectURL(page), download: `audit-${id}.html` });
    link.click();
    URL.revokeObjectURL(link.href);
  } catch (error) {
    say($("#audit-error"), error.message);
  }
}

function attacks(findings) {
  const rows = Object.entries(findings.attacks).map(([name, attack]) =>
    h(
      "tr",
      {},
      h("th", {}, name === findings.strongest ? h("b", {}, name) : name),
      number(attack.auc.toFixed(3)),
      number(attack.auc_interval.map((end) => end.toFixed(2)).join(" to ")),
      number(attack.advantage.toFixed(2)),
      h("td", {}, attack.significant ? badge("bad", "beyond chance") : badge("", "within chance")),
    ),
  );
  const figures = ["AUC", "95% interval", "Advantage"].map((header) => number(header, "th"));
  return table(["Attack", ...figures, "Result"], rows);
}

function roc(name, { roc }) {
  const points = roc.map(([wrong, right]) => `${22 + 200 * wrong},${202 - 200 * right}`);
  return svg(
    "svg",
    { class: "roc", viewBox: "0 0 224 224", role: "img", "aria-label": `ROC curve of ${name}` },
    svg("rect", { x: 22, y: 2, width: 200, height: 200 }),
    svg("line", { x1: 22, y1: 202, x2: 222, y2: 2 }),
    svg("polyline", { class: "curve", points: points.join(" ") }),
    svg("text", { x: 122, y: 219 }, "Other images wrongly flagged"),
    svg("text", { transform: "translate(12 102) rotate(-90)" }, "Training images found"),
  );
}

function section(title, findings) {
  if (!findings?.strongest) return [];
  const { strongest, members, non_members: others } = findings;
  const note = `${count(members, "training image")} against ${others} others. An AUC of 0.5, the dashed line, is guessing.`;
  const heading = [h("h3", {}, title), h("p", { class: "muted small" }, note)];
  const figures = h("div", { class: "scroll" }, heading, attacks(findings));
  return [h("div", { class: "findings" }, figures, roc(strongest, findings.attacks[strongest]))];
}

function list(title, lines) {
  const items = lines.map((line) => h("li", {}, sentence(line)));
  return lines.length > 0 && h("div", {}, h("h3", {}, title), h("ul", {}, items));
}

export function report(audit) {
  const { summary, advice, notes, network } = audit.report;
  return [
    h(
      "div",
      { class: "heading" },
      h("h3", {}, h("bdi", {}, subject(audit)), " ", outcome(audit)),
      h("button", { onclick: () => download(audit.id) }, "Download the full report"),
    ),
    h("p", {}, summary),
    ...section(audit.client ? "Its own answers" : "The combined answer", audit.report),
    ...section("The network's combined answer", network),
    list("What to do", advice),
    list("Not measured", notes),
  ];
}
