// The selected image's heat map and its legend. Where a map costs queries, it comes on request.

import { $, draw, failure, h, named } from "./dom.js";
import { overlay, packed, scale } from "./heat.js";
import { isOfPart } from "./parts.js";
import { shownFrame, shownPreview } from "./preview.js";
import { onRender, render, state } from "./state.js";
import { upload } from "./upload.js";
import { shownQuery } from "./worklist.js";

const toggle = $("#show-heat");

/** The map is kept with the reply, so that it goes when the image is asked about again. */
async function askForMap({ rule, file, reply }) {
  reply.map = { pending: true };
  render();
  try {
    const options = new URLSearchParams({ rule, top_k: 1, heatmap: true });
    const [{ heatmap, frame, label }] = (await upload(`v1/predict?${options}`, file)).predictions;
    reply.map = { ...packed(heatmap), frame, label };
    toggle.checked = true;
  } catch (error) {
    reply.map = { error: error.message };
  }
  render();
}

function offer(query, frames) {
  const { pending, error } = query.reply.map ?? {};
  const onclick = () => askForMap(query);
  if (error) return failure("bad", error, onclick);
  if (pending) return "Making the heat map…";
  const button = h("button", { class: "link", "data-key": "map", onclick }, "Make a heat map");
  return [button, ` (${frames * state.gateway.heatmap_queries} queries)`];
}

function meaning({ reply, prediction }) {
  if (!isOfPart(prediction)) {
    const ofFlag = prediction.flagged !== undefined && !prediction.findings;
    const what = ofFlag ? "not being normal" : h("b", {}, named(reply.map.label));
    return ["Covering a hot area lowers the odds of ", what, "."];
  }
  return "A good part seldom has an outlined area.";
}

function legend(query) {
  const ends = h("span", { class: "legend" }, "calm", scale(), "hot");
  return [ends, meaning(query)];
}

onRender(() => {
  const query = shownQuery();
  const { url, aspect, frames } = query ? shownPreview() : {};
  const { reply } = url ? query : {};
  const map = reply?.map;
  const fits = Boolean(map?.cells) && (map.frame ?? 0) === shownFrame();
  const shows = fits && toggle.checked;
  toggle.parentElement.hidden = !fits;
  draw($("#heat"), shows && [query.id, reply.id, url], () => shows && overlay(map, aspect));
  const parts = [query?.id, reply?.id, map?.pending, map?.error, fits, shows];
  draw($("#heat-note"), parts, () => {
    if (!reply) return null;
    if (!map && isOfPart(query.prediction)) return "A heat map needs a calibration.";
    if (!map?.cells) return offer(query, frames);
    return fits ? shows && legend(query) : `The heat map is of frame ${map.frame + 1}.`;
  });
});
toggle.addEventListener("change", render);
