// Each client's part in the answer.

import { classesOf, labelsOf, sameClass } from "./classes.js";
import {
  $,
  bar,
  draw,
  empty,
  h,
  hint,
  inOrder,
  joined,
  named,
  number,
  percent,
  sentence,
  table,
} from "./dom.js";
import { candidatesOf } from "./labels.js";
import { isOfPart } from "./parts.js";
import { isAnomaly, isMultiLabel, onRender, state } from "./state.js";
import { isPending, shownQuery } from "./worklist.js";

/** The heaviest first. `middle` gives a row's class, and its cells under `headers`. */
function byWeight(all, headers, middle) {
  const heaviest = Math.max(...all.map(({ weight }) => weight)) || 1;
  const rows = all
    .toSorted((a, b) => b.weight - a.weight || inOrder(a.name, b.name))
    .map((vote) => {
      const [style, ...cells] = middle(vote);
      const weight = number([percent(vote.weight), bar(vote.weight / heaviest)]);
      return h("tr", { class: style }, h("th", {}, named(vote.name)), cells, weight);
    });
  const region = { class: "scroll", tabindex: 0, role: "region", "aria-label": "Votes" };
  return h("div", region, table(["Client", ...headers, number("Weight", "th")], rows));
}

/** A vote's one label would say nothing here: it is a client's likeliest finding, however rare. */
function parts(prediction) {
  const labelled = ({ name }) => {
    const own = labelsOf(classesOf(state.clients?.filter((each) => each.name === name) ?? []));
    const hasAll = Object.keys(prediction.findings).every((finding) => own.includes(finding));
    const some = own.length ? joined(own.map(named), ", ") : "–";
    return [null, h("td", { class: "name" }, hasAll ? "every finding" : some)];
  };
  return [
    byWeight(prediction.votes, ["Labels"], labelled),
    hint(
      "The clients that label a finding make one model of it, so none has a vote of its own. ",
      h("b", {}, "Weight"),
      " is a client's share of the labelled images, on average over the findings.",
    ),
  ];
}

function nearest(prediction) {
  return [
    byWeight(prediction.votes, [], () => [null]),
    hint(
      h("b", {}, "Weight"),
      " is the share of the strangest patches for which a client has the nearest good patch.",
    ),
  ];
}

function votes(prediction) {
  if (isOfPart(prediction)) return nearest(prediction);
  const agrees = (vote) => candidatesOf(prediction).some((label) => sameClass(label, vote.label));
  return [
    byWeight(prediction.votes, ["Vote", number("Confidence", "th")], (vote) => [
      agrees(vote) ? "assent" : "dissent",
      h("td", {}, named(vote.label)),
      number(percent(vote.confidence, 0)),
    ]),
    hint(
      h("b", {}, "Confidence"),
      " is how well a client recognises the image, by its own account. ",
      h("b", {}, "Weight"),
      " is its share in this answer.",
    ),
  ];
}

function content(query, refusal) {
  if (refusal) return empty(`Each client's own answer is private here. ${sentence(refusal)}.`);
  if (query && isPending(query)) return empty("Waiting for the votes…");
  const prediction = query?.prediction;
  if (prediction?.votes) return prediction.findings ? parts(prediction) : votes(prediction);
  if (isMultiLabel() || isAnomaly())
    return empty("Each client's part in the answer will show here.");
  return empty("Each client's vote, confidence and weight will show here.");
}

onRender(() => {
  const [query, refusal] = [shownQuery(), state.gateway?.refusals.votes];
  const shown = [query && isPending(query), query?.prediction, refusal, state.kind];
  draw($("#votes"), [shown, [...state.ready]], () => content(query, refusal));
});
