// The promoted snapshot with its report, and for an admin the others.

import { call } from "./api.js";
import { $, badge, code, count, draw, failure, h, hint, named, notice, table } from "./dom.js";
import { missingNotice } from "./missing.js";
import { isAnomaly } from "./state.js";

let chosen = "";
let latest = null;
/** The report that was last asked for: its `key`, and then its `content` or an `error`. */
let report = {};

const date = (time) => new Date(time).toLocaleString("en-GB").slice(0, -3);

function button(snapshot, isShown) {
  const choose = () => {
    chosen = snapshot.name;
    showSnapshots(latest);
  };
  const facts = [date(snapshot.created), count(Object.keys(snapshot.sites).length, "site")];
  return h(
    "button",
    { "aria-pressed": isShown, "data-key": snapshot.name, onclick: choose },
    named(snapshot.name),
    snapshot.promoted ? badge("good", "promoted") : h("span"),
    h("span", { class: "muted small" }, facts.join(", "), snapshot.validated && ", validated"),
  );
}

function figures({ title, headers, rows }) {
  const lines = rows.map((row) => h("tr", {}, ...row.map((cell) => h("td", {}, cell))));
  const region = { class: "scroll", tabindex: 0, role: "region", "aria-label": title };
  return [h("h3", {}, title), h("div", region, table(headers, lines))];
}

function details(snapshot) {
  const { content, error } = report;
  const retry = () => {
    report = {};
    showSnapshots(latest);
  };
  const since = snapshot.differences.join("; ");
  return [
    hint("Digest ", code(snapshot.digest)),
    hint(since ? `Since it was made: ${since}.` : "It is the same as the live network."),
    missingNotice(snapshot),
    !snapshot.reported &&
      !isAnomaly() &&
      notice("", "It has no report. Run ", code("coinfer snapshot validate"), "."),
    error && failure("bad", error, retry),
    content && [
      h("p", {}, content.summary.join(" ")),
      content.tables.map(figures),
      hint("In percent but for the AUC, with intervals of 95%. A dash stands for too few images."),
    ],
  ];
}

async function loadReport({ name, reported }) {
  const key = JSON.stringify([name, reported]);
  if (report.key === key) return;
  const own = (report = { key });
  if (!reported) return;
  try {
    own.content = await call(`v1/dashboard/report?${new URLSearchParams({ snapshot: name })}`);
  } catch (error) {
    own.error = error.message;
  }
  showSnapshots(latest);
}

/** From the reply of /v1/snapshots. */
export function showSnapshots(reply) {
  const { promoted, snapshots } = (latest = reply);
  const called = (name) => snapshots.find((each) => each.name === name);
  const shown = called(chosen) ?? called(promoted) ?? snapshots.at(-1);
  $("#snapshots").hidden = !shown;
  $("#answering").hidden = promoted === "live";
  $("#answering").textContent = `Snapshot ${promoted}`;
  $("#promoted").textContent =
    promoted === "live"
      ? "None is promoted, so the live network answers."
      : `Queries are answered by ${promoted}, whatever the sites train meanwhile.`;
  if (shown) loadReport(shown);
  draw($("#snapshot-list"), [snapshots, shown?.name], () =>
    snapshots.toReversed().map((each) => button(each, each === shown)),
  );
  draw($("#snapshot"), [shown, report], () => shown && details(shown));
}
