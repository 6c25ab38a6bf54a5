// The figures at the top of the page.

import { $, draw, h, svg } from "./dom.js";

export function showTile(name, value, unit, note, tone = "") {
  $(`#tile-${name} strong`).className = tone;
  draw($(`#tile-${name} strong`), [value, unit], () => [value, h("small", {}, ` ${unit}`)]);
  draw($(`#tile-${name} p`), note, () => note);
}

/** The newest value is at the right. */
export function showSpark(name, values) {
  draw($(`#tile-${name} .spark`), values, () => {
    if (values.length < 2) return null;
    const highest = Math.max(...values) || 1;
    const step = 1 / (values.length - 1);
    const points = values.map((value, index) => `${index * step},${1 - value / highest}`);
    return svg(
      "svg",
      { viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": true },
      svg("polygon", { class: "area", points: ["0,1", ...points, "1,1"].join(" ") }),
      svg("polyline", { class: "curve", points: points.join(" ") }),
    );
  });
}
