// Asking the network about the images that wait: a few at a time, and each in a request of its own,
// so that one bad file spoils no other.

import { packed } from "./heat.js";
import { findingsOf } from "./marks.js";
import { isOutdated } from "./outdated.js";
import { thresholdOf } from "./parts.js";
import { isAnomaly, onRender, render, renderSoon, ruleNamed, state } from "./state.js";
import { upload } from "./upload.js";
import { groupOf, isPending, shownQuery } from "./worklist.js";

const AT_ONCE = 3;
const CLASSES_ASKED = 5;

let underWay = 0;
/** The gateway's 429, until its Retry-After has passed. */
let refusal = null;
let timer;

export const hasWork = () => state.images.some(isPending);
export const mayRetry = (query) => query.status === "failed" && !query.error.ofFile;
export const heldBack = () => refusal?.message ?? "";

/** Why a query is not being sent, if there is a reason. */
export function holdUp({ rule }) {
  if (!state.clients) return "the network is offline";
  if (!state.hasQuorum) return "too few clients are ready";
  return heldBack() || (ruleNamed(rule)?.reason ?? "");
}

export function resume() {
  refusal = null;
  render();
}

/** Each under the rule that it had. */
export function askAgain(queries) {
  for (const query of queries) {
    query.request?.abort();
    Object.assign(query, { status: "waiting", reply: null, prediction: null, error: null });
  }
}

export function askUnderChosenRule(images) {
  for (const image of images) Object.assign(image, { rule: state.rule, otherRules: new Map() });
  askAgain(images);
}

const read = async (response) => ({
  ...(await response.json()),
  id: response.headers.get("x-request-id"),
});

async function outcomeOf({ rule, file }, signal) {
  const explain = !state.gateway.refusals.votes;
  const options = new URLSearchParams({ rule, top_k: CLASSES_ASKED, explain });
  // Only there does a map cost no further query.
  if (isAnomaly()) options.set("heatmap", true);
  const started = performance.now();
  try {
    const reply = await upload(`v1/predict?${options}`, file, { signal, read });
    const [prediction] = reply.predictions;
    reply.arrived = performance.now();
    reply.milliseconds = reply.arrived - started;
    const { decision, probability, anomaly, frame, heatmap } = prediction;
    reply.threshold = thresholdOf(rule);
    // Until a calibration sets its scale, every part would look hot.
    if (heatmap && decision !== "uncalibrated") reply.map = { ...packed(heatmap), frame };
    delete prediction.heatmap;
    const unsure = findingsOf(prediction).filter((each) => each.decision === "unsure");
    const likeliest = unsure[0]?.probability;
    const group = groupOf(prediction);
    const lasting = { group, decision, probability, likeliest, anomaly, frame };
    return { status: "answered", reply, prediction, ...lasting };
  } catch (error) {
    if (error.status !== 429) return { status: "failed", error, group: "failed" };
    refusal = error;
    clearTimeout(timer);
    timer = setTimeout(resume, 1000 * (error.wait || 1));
    return { status: "waiting" };
  }
}

async function send(query) {
  const request = new AbortController();
  const { epoch, ready, classes } = state;
  Object.assign(query, { status: "asking", request, sent: { epoch, ready, classes } });
  underWay++;
  const outcome = await outcomeOf(query, request.signal);
  underWay--;
  if (!request.signal.aborted) Object.assign(query, outcome);
  sendWaiting();
  if (query === shownQuery()) render();
  else renderSoon();
}

function sendWaiting() {
  if (!state.gateway || state.locked) return;
  // The selected image is always tried: the gateway's own refusal says best what is wrong.
  if (shownQuery()?.status === "waiting" && !refusal) send(shownQuery());
  for (const image of state.images) {
    if (underWay >= AT_ONCE) return;
    if (image.status === "waiting" && !holdUp(image)) send(image);
  }
}

onRender(() => {
  // An image may be chosen before the page knows the network's rule.
  for (const image of [state.selected, ...state.images]) if (image) image.rule ||= state.rule;
  for (const query of [shownQuery(), ...state.images]) {
    if (!query || holdUp(query)) continue;
    if (mayRetry(query) && query.sent.epoch !== state.epoch) askAgain([query]);
    else if (isOutdated(query)) askAgain([Object.assign(query, { renewed: state.epoch })]);
  }
  sendWaiting();
});
