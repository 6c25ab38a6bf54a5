// Images as the network sees them. The gateway draws them, since it reads what no browser does.

import { $, draw, h, named } from "./dom.js";
import { isAnomaly, onRender, render, renderSoon, state } from "./state.js";
import { upload } from "./upload.js";
import { shownQuery } from "./worklist.js";

const AT_ONCE = 2;
const SHARP_SIZE = 512;
/** The longer side of a part, on its card and when it is open. */
const PART_SIZES = { card: 192, open: 1024 };
/** An image this much wider than high gets the panel's whole width. */
const BROAD = 1.6;

/** The images whose cards are on screen. */
export const inView = new Set();
let underWay = 0;
/** A `frame` that the user chose to see, and the `query` in whose answer. */
let chosen = null;

const seenSize = () => state.gateway?.input_size;
const shownSize = () => ($("#sharp").checked ? SHARP_SIZE : seenSize());

/** A view tells one preview of an image from another, to the gateway too. */
const viewOf = (size, frame = 0) => `size=${size}&frame=${frame}&squeeze=${!isAnomaly()}`;
const cardView = (image) => viewOf(isAnomaly() ? PART_SIZES.card : seenSize(), image.frame);
export const shownFrame = () => (chosen?.query === shownQuery() ? chosen : shownQuery()).frame ?? 0;
const shownView = () => viewOf(isAnomaly() ? PART_SIZES.open : shownSize(), shownFrame());
export const shownPreview = () => state.selected.previews.get(shownView()) ?? {};

/** A button that shows one frame of the selected image. */
export function frameLink(frame, text) {
  const onclick = () => {
    chosen = { query: shownQuery(), frame };
    render();
  };
  return h("button", { class: "link", onclick }, text);
}

/** Its card's address, once there is one. An image keeps another preview until then. */
export function previewOf(image) {
  const { previews } = image;
  return previews.get(cardView(image))?.url ?? [...previews.values()].find((p) => p.url)?.url;
}

function lacks(image, view) {
  const tried = image.previews.get(view);
  const mayRetry =
    tried?.failed && (tried.epoch !== state.epoch || tried.request !== image.request);
  return !image.error?.ofFile && (!tried || mayRetry);
}

const read = async (response) => ({
  url: URL.createObjectURL(await response.blob()),
  frames: Number(response.headers.get("x-frames")),
  aspect: Number(response.headers.get("x-aspect")),
});

async function fetchPreview(image, view) {
  const preview = { epoch: state.epoch, request: image.request };
  image.previews.set(view, preview);
  underWay++;
  try {
    Object.assign(preview, await upload(`v1/dashboard/preview?${view}`, image.file, { read }));
  } catch {
    // The answer says what is wrong.
    preview.failed = true;
  }
  underWay--;
  fetchLacking();
  if (image === state.selected) render();
  else renderSoon();
}

function fetchLacking() {
  // Without the network, its size is not known.
  if (!state.clients) return;
  const { selected } = state;
  if (selected && lacks(selected, shownView())) fetchPreview(selected, shownView());
  for (const image of inView) {
    if (underWay >= AT_ONCE) return;
    if (image.prediction && lacks(image, cardView(image))) fetchPreview(image, cardView(image));
  }
}

onRender(() => {
  if (chosen?.query !== shownQuery()) chosen = null;
  fetchLacking();
  const image = state.selected;
  $("#figure").hidden = !image;
  if (!image || !state.gateway) return;
  const size = shownSize();
  const { url, failed, frames, aspect } = shownPreview();
  // While the next preview loads, the labels below it stay where they are.
  if (url) {
    $("#figure").style.setProperty("--aspect", aspect);
    $("#figure").classList.toggle("broad", aspect > BROAD);
  }
  const instead = failed || image.error?.ofFile ? "No preview" : "";
  draw($("#picture"), [url, instead], () =>
    url ? h("img", { src: url, alt: image.path, draggable: false }) : instead,
  );
  const how = size === seenSize() ? "As the network sees it" : "Finer than the network sees it";
  draw($("#caption"), [image.path, how, url], () => [
    h("b", {}, named(image.path)),
    frames > 1 && h("b", {}, `Frame ${shownFrame() + 1} of ${frames}`),
    url && !isAnomaly() && `${how}: ${size} × ${size}`,
  ]);
});
$("#sharp").addEventListener("change", render);
