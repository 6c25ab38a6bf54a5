// Starting audits, and the list of them.

import { get, post } from "./api.js";
import { $, bar, clip, draw, empty, h, notice, percent, say } from "./dom.js";
import { outcome, report, subject } from "./report.js";

const AUDITS_SHOWN = 30;
const IDLE_MS = 5000;

let audits = [];
let chosen = null;
let whole = null;
let nextRead = 0;

const isRunning = (audit) => ["queued", "running"].includes(audit.state);
const instead = (build, text) => draw($("#report"), text, () => build(text));

function entry(audit) {
  const onclick = () => {
    chosen = audit.id;
    show();
  };
  return h(
    "button",
    { "data-key": audit.id, "aria-pressed": audit.id === chosen, onclick },
    clip(subject(audit)),
    outcome(audit),
    h("span", { class: "muted small" }, new Date(audit.created).toLocaleString()),
    isRunning(audit) && bar(audit.progress),
  );
}

async function show() {
  const audit = audits.find(({ id }) => id === chosen) ?? audits[0];
  chosen = audit?.id;
  draw($("#audit-list"), [audits, chosen], () => audits.map(entry));
  if (!audit)
    return instead(empty, "No audit yet. Choose a client or the whole network, and start one.");
  if (isRunning(audit))
    return instead(empty, `${audit.stage || audit.state}… ${percent(audit.progress, 0)}`);
  if (audit.error)
    return instead((text) => notice("bad", text), `the audit failed: ${audit.error}`);
  try {
    if (whole?.id !== audit.id) whole = await get(`v1/audits/${encodeURIComponent(audit.id)}`);
    if (whole.id === chosen) draw($("#report"), whole.id, () => report(whole));
  } catch (error) {
    instead((text) => notice("bad", text), error.message);
  }
}

async function read() {
  // One read at a time, and none of the other panels waits for it.
  nextRead = Infinity;
  try {
    audits = (await get("v1/audits")).audits.slice(0, AUDITS_SHOWN);
    await show();
  } catch (error) {
    instead(empty, error.message);
  }
  nextRead = audits.some(isRunning) ? 0 : Date.now() + IDLE_MS;
}

export function showAudits(allowed, clients) {
  $("#audit-form").hidden = !allowed;
  if (!allowed)
    return instead(
      empty,
      "Audits are off here. The operator can allow them with `--allow-audits`.",
    );
  const select = $("#audit-client");
  const names = clients.map((client) => client.name).sort();
  const { value } = select;
  const option = (name) =>
    h("option", { value: name, selected: name === value ? "" : null }, name || "Whole network");
  draw(select, names, () => ["", ...names].map(option));
  if (Date.now() >= nextRead) read();
}

$("#audit-form").addEventListener("submit", async (event) => {
  event.preventDefault();
  say($("#audit-error"), "");
  try {
    const body = JSON.stringify({ client: $("#audit-client").value || null });
    chosen = (await post("v1/audits", body, { "content-type": "application/json" })).id;
    await read();
  } catch (error) {
    say($("#audit-error"), error.message);
  }
});
