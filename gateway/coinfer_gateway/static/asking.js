// Asking the network about the images that wait: a few at a time, and each in a request of its own,
// so that one bad file spoils no other.

import { onRender, render, renderSoon, ruleNamed, state } from "./state.js";
import { upload } from "./upload.js";
import { isPending } from "./worklist.js";

const AT_ONCE = 3;
const CLASSES_ASKED = 5;

let underWay = 0;
/** The gateway's 429, until its Retry-After has passed. */
let refusal = null;
let timer;

export const hasWork = () => state.images.some(isPending);
export const mayRetry = (image) => image.status === "failed" && !image.error.ofFile;
export const heldBack = () => refusal?.message ?? "";

/** Why the images that wait are not being sent, if there is a reason. */
export function holdUp() {
  if (!state.clients) return "the network is offline";
  if (!state.hasQuorum) return "too few clients are ready";
  return heldBack() || (ruleNamed(state.rule)?.reason ?? "");
}

export function resume() {
  refusal = null;
  render();
}

export function askAgain(images) {
  for (const image of images) {
    image.request?.abort();
    Object.assign(image, { status: "waiting", reply: null, prediction: null, error: null });
  }
}

const read = async (response) => ({
  ...(await response.json()),
  id: response.headers.get("x-request-id"),
});

async function outcomeOf(image, signal) {
  const explain = !state.gateway.refusals.votes;
  const query = new URLSearchParams({ rule: image.rule, top_k: CLASSES_ASKED, explain });
  const started = performance.now();
  try {
    const reply = await upload(`v1/predict?${query}`, image.file, { signal, read });
    const [prediction] = reply.predictions;
    reply.milliseconds = performance.now() - started;
    const { decision: group, probability } = prediction;
    return { status: "answered", reply, prediction, group, probability };
  } catch (error) {
    if (error.status !== 429) return { status: "failed", error, group: "failed" };
    refusal = error;
    clearTimeout(timer);
    timer = setTimeout(resume, 1000 * (error.wait || 1));
    return { status: "waiting" };
  }
}

async function send(image) {
  const request = new AbortController();
  Object.assign(image, { status: "asking", request, rule: state.rule, epoch: state.epoch });
  underWay++;
  const outcome = await outcomeOf(image, request.signal);
  underWay--;
  if (!request.signal.aborted) Object.assign(image, outcome);
  sendWaiting();
  if (image === state.selected) render();
  else renderSoon();
}

function sendWaiting() {
  if (!state.gateway) return;
  // The selected image is always tried: the gateway's own refusal says best what is wrong.
  if (state.selected?.status === "waiting" && !refusal) send(state.selected);
  if (holdUp()) return;
  for (const image of state.images) {
    if (underWay >= AT_ONCE) return;
    if (image.status === "waiting") send(image);
  }
}

onRender(() => {
  const outlived = (image) => image && mayRetry(image) && image.epoch !== state.epoch;
  if (!holdUp()) askAgain([state.selected, ...state.images].filter(outlived));
  sendWaiting();
});
