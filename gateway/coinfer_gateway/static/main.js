// The page's loop: read the gateway once a second, and hand what it says to the panels.

import "./answer.js";
import "./grid.js";
import "./heatmap.js";
import "./intake.js";
import "./labelling.js";
import "./marking.js";
import "./preview.js";
import "./review.js";
import "./rules.js";
import "./sheet.js";
import "./theme.js";
import "./votes.js";

import { followConnection } from "./activity.js";
import { call } from "./api.js";
import { hasWork } from "./asking.js";
import { showAudits } from "./audits.js";
import { classesOf } from "./classes.js";
import { $, say } from "./dom.js";
import { showNetwork } from "./network.js";
import { offerSamples } from "./samples.js";
import { showSnapshots } from "./snapshots.js";
import { isAnomaly, isMultiLabel, isReady, render, state } from "./state.js";
import { showTasks } from "./tasks.js";
import { showTraffic } from "./traffic.js";
import { lock, unlock } from "./unlock.js";

const POLL_MS = 1000;
const pause = () => new Promise((resolve) => setTimeout(resolve, POLL_MS));

let situation = "";

function showStatus(tone, text, trouble) {
  $("#status").className = `badge ${tone}`;
  say($("#status"), text);
  say($("#trouble"), trouble);
}

/** The page's fixed words come in a set for each kind of task. */
function showKind() {
  const set = isMultiLabel() ? "findings" : isAnomaly() ? "parts" : "classes";
  document.body.dataset.set = set;
  for (const part of document.querySelectorAll("[data-of]"))
    part.hidden = !part.dataset.of.split(" ").includes(set);
}

function publish(changes) {
  Object.assign(state, changes);
  const models = state.clients?.filter(isReady).map((c) => [c.name, c.model_id, c.defence, c.merging]);
  const { refusals, calibrations, snapshot } = state.gateway ?? {};
  const now = JSON.stringify([models, state.rules, refusals, calibrations, snapshot]);
  if (now !== situation) state.epoch++;
  situation = now;
  showKind();
  render();
}

async function readGateway() {
  try {
    state.gateway = await call("v1/dashboard");
  } catch (error) {
    showTraffic(null);
    throw Object.assign(error, { ofGateway: true });
  }
  state.kind = state.gateway.kind ?? state.kind;
  if (state.gateway.kind) state.normal = state.gateway.normal;
  await unlock(state.gateway);
  showTasks(state.gateway);
  showTraffic(state.gateway.traffic);
}

async function refresh() {
  await readGateway();
  const answering = new URLSearchParams({ snapshot: state.gateway.snapshot });
  const paths = [`v1/clients?${answering}`, "v1/rules", "v1/snapshots"];
  const [network, rules, snapshots] = await Promise.all(paths.map((path) => call(path)));
  const { clients, quorum } = network;
  const { clients: live } = state.gateway.snapshot === "live" ? network : await call("v1/clients");
  const ready = clients.filter(isReady);
  const hasQuorum = ready.length >= quorum;
  const rule = state.rule || rules.default;
  if (!hasQuorum) showStatus("warn", "Waiting for clients");
  else if (network.missing_clients.length) showStatus("warn", "Clients missing");
  else showStatus("good", "Ready");
  followConnection("");
  const held = { ready: new Set(ready.map(({ name }) => name)), classes: classesOf(ready) };
  publish({ clients, live, ...held, rules: rules.rules, rule, hasQuorum });
  showNetwork(network);
  showSnapshots(snapshots);
  showAudits();
  offerSamples();
}

for (;;) {
  try {
    if (!document.hidden || hasWork()) await refresh();
  } catch (error) {
    publish({ clients: null, hasQuorum: false });
    if (error.status === 401) {
      showStatus("warn", "Locked");
      await lock();
      continue;
    }
    showStatus("bad", "Offline", `${error.message}. This page keeps trying.`);
    followConnection(error.ofGateway ? "gateway" : "aggregator");
    showNetwork();
  }
  await pause();
}
