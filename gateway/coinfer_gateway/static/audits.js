// Starting audits, and the list of them.

import { call } from "./api.js";
import {
  $,
  bar,
  draw,
  empty,
  failure,
  h,
  inOrder,
  named,
  percent,
  reveal,
  sentence,
} from "./dom.js";
import { caveats, download, outcome, report, subject } from "./report.js";
import { isReady, state } from "./state.js";

const IDLE_MS = 5000;
const SEVERITY = ["leaks", "too little data", "no leak found"];

/** Newest first. */
let audits = [];
let unreadable = null;
let whole = null;
let showsAll = false;
let nextRead = 0;
/** What went wrong with the user's last action, and the `state.epoch` of then. */
let mishap = null;

const isRunning = (audit) => ["queued", "running"].includes(audit.state);
const instead = (text, build = empty) => draw($("#report"), text, () => build(sentence(text)));

/** The open audit is in the address, so that a reload or a link leads back to it. */
const chosen = () => new URLSearchParams(location.hash.slice(1)).get("audit");
const choose = (id) => history.replaceState(null, "", `#${new URLSearchParams({ audit: id })}`);
/** Whether the address has named an audit that the page has yet to scroll to. */
let isLinked = Boolean(chosen());

function followLink() {
  if (isLinked) $("#report").scrollIntoView();
  isLinked = false;
}

/** Each subject's newest audit and its newest verdict, the worst first, and the one that is open. */
function newest() {
  const wanted = [...Map.groupBy(audits, (audit) => audit.client).values()].flatMap((own) => [
    own[0],
    own.find((audit) => audit.verdict),
  ]);
  const rank = (audit) => (isRunning(audit) ? -1 : SEVERITY.indexOf(audit.verdict ?? SEVERITY[1]));
  return audits
    .filter((audit) => wanted.includes(audit) || audit.id === chosen())
    .sort((a, b) => rank(a) - rank(b));
}

function entry(audit, open) {
  const onclick = async () => {
    choose(audit.id);
    await show();
    reveal($("#report"));
  };
  return h(
    "button",
    { "data-key": audit.id, "aria-pressed": audit === open, onclick },
    named(subject(audit)),
    outcome(audit),
    h("span", { class: "muted small" }, new Date(audit.created).toLocaleString(), caveats(audit)),
    isRunning(audit) && bar(audit.progress),
  );
}

async function showReport(audit) {
  if (unreadable) return instead(unreadable.message, (text) => failure("warn", text, read));
  if (!audit && chosen() && audits.length) return instead("that audit is no longer kept");
  if (!audit) return instead("No audit yet. Choose a client or the whole network, and start one.");
  if (isRunning(audit))
    return instead(`${audit.stage || audit.state}… ${percent(audit.progress, 0)}`);
  if (audit.error)
    return instead(`the audit failed: ${audit.error}`, (text) => failure("bad", text));
  if (whole?.id !== audit.id) {
    if (whole?.id) instead("loading the report…");
    const wanted = chosen();
    const reply = await call(`v1/audits/${encodeURIComponent(audit.id)}`).catch((error) => error);
    if (wanted !== chosen()) return;
    if (reply instanceof Error) return instead(reply.message, (text) => failure("bad", text, read));
    whole = reply;
  }
  const save = () => attempt(() => download(audit));
  const { stale, network_stale } = audit;
  draw($("#report"), [whole.id, stale, network_stale], () =>
    report({ ...whole, stale, network_stale }, save),
  );
}

function show() {
  const few = newest();
  const listed = showsAll ? audits : few;
  const open = chosen() ? audits.find(({ id }) => id === chosen()) : few[0];
  const parts = [listed, open?.id];
  draw($("#audit-list"), parts, () => listed.map((audit) => entry(audit, open)));
  $("#all-audits").hidden = few.length === audits.length;
  $("#all-audits").textContent = showsAll ? "Show the newest only" : `Show all ${audits.length}`;
  return showReport(open);
}

function complain(message, retry) {
  mishap = message ? { epoch: state.epoch } : null;
  draw($("#audit-error"), message, () => (message ? failure("bad", message, retry) : null));
  if (message) reveal($("#audit-error"), $("#audit-error").offsetHeight);
}

async function attempt(action) {
  complain(null);
  try {
    await action();
  } catch (error) {
    complain(error.message, () => attempt(action));
    nextRead = 0;
  }
}

async function read() {
  // One read at a time, and none of the other panels waits for it.
  nextRead = Infinity;
  try {
    ({ audits } = await call("v1/audits"));
    if (unreadable) complain(null);
    unreadable = null;
  } catch (error) {
    unreadable = error;
  }
  await show();
  followLink();
  nextRead = audits.some(isRunning) && !unreadable ? 0 : Date.now() + IDLE_MS;
}

const readyNames = () => (state.clients ? state.live : []).filter(isReady).map(({ name }) => name);

/** A client that has gone stays selected, lest the next click audit the whole network instead. */
function offerSubjects() {
  const select = $("#audit-client");
  const [{ value }, ready] = [select, readyNames()];
  const names = [...new Set(["", value, ...ready])].sort(inOrder);
  const text = (name) =>
    !name ? "Whole network" : ready.includes(name) ? name : `${name} (not ready)`;
  const option = (name) =>
    h("option", { value: name, selected: name === value ? "" : null }, text(name));
  draw(select, names.map(text), () => names.map(option));
}

export function showAudits() {
  const refusal = state.gateway.refusals.audits;
  $("#audit-form").hidden = Boolean(refusal);
  if (refusal) {
    [audits, whole, nextRead] = [[], null, 0];
    draw($("#audit-list"), null, () => null);
    $("#all-audits").hidden = true;
    instead(`Audits are not open to you here. ${sentence(refusal)}.`);
    return followLink();
  }
  offerSubjects();
  if (mishap && mishap.epoch !== state.epoch) complain(null);
  if (Date.now() >= nextRead) read();
}

async function start() {
  const client = $("#audit-client").value || null;
  if (client && !readyNames().includes(client))
    throw new Error(
      `the client ${client} is not ready, so no audit was started; wait, or choose another`,
    );
  choose((await call("v1/audits", { method: "POST", body: JSON.stringify({ client }) })).id);
  await read();
  reveal($("#report"));
}

$("#audit-form").addEventListener("submit", (event) => {
  event.preventDefault();
  attempt(start);
});
$("#audit-client").addEventListener("change", () => complain(null));
$("#all-audits").addEventListener("click", () => {
  showsAll = !showsAll;
  show();
});
addEventListener("hashchange", () => {
  isLinked = Boolean(chosen());
  if (state.clients && !state.gateway.refusals.audits) read();
});
