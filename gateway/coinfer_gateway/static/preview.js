// Images as the network sees them. The gateway draws them, since it reads what no browser does.

import { asBlob } from "./api.js";
import { $, draw, h, named } from "./dom.js";
import { onRender, render, renderSoon, state } from "./state.js";
import { upload } from "./upload.js";

const AT_ONCE = 2;
const SHARP_SIZE = 512;

/** The images whose cards are on screen. */
export const inView = new Set();
let underWay = 0;

const seenSize = () => state.gateway?.input_size;
const shownSize = () => ($("#sharp").checked ? SHARP_SIZE : seenSize());

/** Its address, once there is one. An image keeps a preview of another size until then. */
export function previewOf(image, size = seenSize()) {
  return image.previews.get(size)?.url ?? [...image.previews.values()].find((p) => p.url)?.url;
}

function lacks(image, size) {
  const tried = image.previews.get(size);
  const mayRetry =
    tried?.failed && (tried.epoch !== state.epoch || tried.request !== image.request);
  return !image.error?.ofFile && (!tried || mayRetry);
}

async function fetchPreview(image, size) {
  const preview = { epoch: state.epoch, request: image.request };
  image.previews.set(size, preview);
  underWay++;
  try {
    const png = await upload(`v1/dashboard/preview?size=${size}`, image.file, { read: asBlob });
    preview.url = URL.createObjectURL(png);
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
  if (selected && lacks(selected, shownSize())) fetchPreview(selected, shownSize());
  for (const image of inView) {
    if (underWay >= AT_ONCE) return;
    if (image.prediction && lacks(image, seenSize())) fetchPreview(image, seenSize());
  }
}

onRender(() => {
  fetchLacking();
  const image = state.selected;
  $("#figure").hidden = !image;
  if (!image || !state.gateway) return;
  const size = shownSize();
  const { url, failed } = image.previews.get(size) ?? {};
  const instead = failed || image.error?.ofFile ? "No preview" : "";
  draw($("#preview"), [url, instead], () =>
    url ? h("img", { src: url, alt: image.path, draggable: false }) : instead,
  );
  const how = size === seenSize() ? "As the network sees it" : "Finer than the network sees it";
  draw($("#caption"), [image.path, how, url], () => [
    h("b", {}, named(image.path)),
    url && `${how}: ${size} × ${size}`,
  ]);
});
$("#sharp").addEventListener("change", render);
