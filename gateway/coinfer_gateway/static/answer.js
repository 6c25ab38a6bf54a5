// The collaborative answer, and each client's part in it.

import { $, bar, clip, count, empty, h, labelKey, number, percent, table } from "./dom.js";

const NO_VOTES =
  "Each client's own answer is private here. The operator can show it with `--allow-votes`.";

/** `message` takes the answer's place; with null, what is there stays. */
export function showNoAnswer(message, votesAllowed) {
  $("#answer").ariaBusy = "false";
  if (message) $("#answer").replaceChildren(message);
  const hint = votesAllowed
    ? "Each client's vote, confidence and weight will show here."
    : NO_VOTES;
  if ($("#votes").textContent !== empty(hint).textContent) $("#votes").replaceChildren(empty(hint));
}

export function showAnswer({ predictions: [prediction], rule, asked, answered }, milliseconds) {
  const facts = [
    `${answered} of ${count(asked, "client")} answered in ${Math.round(milliseconds)} ms`,
    `rule: ${rule}`,
    `familiarity ${percent(prediction.familiarity, 0)}`,
  ];
  // An object puts keys such as "7" in numeric order, whatever order they came in.
  const odds = Object.entries(prediction.probabilities).sort((a, b) => b[1] - a[1]);
  const rows = odds.map(([label, share]) =>
    h("tr", {}, h("th", {}, clip(label)), h("td", {}, bar(share)), number(percent(share))),
  );
  $("#answer").ariaBusy = "false";
  $("#answer").replaceChildren(
    h(
      "p",
      { class: "verdict" },
      h("strong", {}, h("bdi", {}, prediction.label)),
      h("span", {}, percent(prediction.probability)),
    ),
    h("p", { class: "muted small" }, facts.join(" · ")),
    h("table", { class: "odds", "aria-label": "The likeliest classes" }, rows),
  );
  $("#votes").replaceChildren(prediction.votes ? votes(prediction) : empty(NO_VOTES));
}

function votes({ votes, label }) {
  const heaviest = Math.max(...votes.map((vote) => vote.weight));
  const rows = votes
    .toSorted((a, b) => b.weight - a.weight || a.name.localeCompare(b.name))
    .map((vote) =>
      h(
        "tr",
        { class: labelKey(vote.label) === labelKey(label) ? "assent" : "dissent" },
        h("th", {}, clip(vote.name)),
        h("td", {}, clip(vote.label)),
        number(percent(vote.confidence, 0)),
        h("td", {}, bar(vote.weight / heaviest)),
        number(percent(vote.weight)),
      ),
    );
  return table(
    ["Client", "Vote", number("Confidence", "th"), h("th", { colspan: 2 }, "Weight")],
    rows,
  );
}
