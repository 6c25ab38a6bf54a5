// Painting a heat map on the fixed scale from 0 to 1, as coinfer/images/heatmaps.py does.

import { h } from "./dom.js";

/** RGBA at even steps. They grow lighter, so their order needs no sense of hue. */
const COLOURS = [
  [40, 40, 200, 0],
  [110, 30, 190, 10],
  [220, 50, 110, 90],
  [255, 140, 20, 120],
  [255, 235, 40, 140],
];
const LINES_ACROSS = 180;
const LONG_SIDE = 720;

/** The two whole places around a place among `size`, and the share of the second. */
function around(place, size) {
  const inside = Math.min(Math.max(place, 0), size - 1);
  return [Math.floor(inside), Math.ceil(inside), inside % 1];
}

const mix = (a, b, share) => a + (b - a) * share;
const PALETTE = Array.from({ length: 256 }, (_, level) => {
  const [low, high, share] = around((level / 255) * (COLOURS.length - 1), COLOURS.length);
  return COLOURS[low].map((value, channel) => mix(value, COLOURS[high][channel], share));
});

/** A reply's map with a byte for each cell, since the page may hold ten thousand. */
export const packed = (heatmap) => ({
  rows: heatmap.length,
  columns: heatmap[0].length,
  cells: Uint8ClampedArray.from(heatmap.flat(), (level) => 255 * level),
});

function stretched({ rows, columns, cells }, width, height) {
  const steps = (pixels, size) =>
    Array.from({ length: pixels }, (_, at) => around(((at + 0.5) * size) / pixels - 0.5, size));
  const [levels, across] = [new Uint8ClampedArray(width * height), steps(width, columns)];
  steps(height, rows).forEach(([top, bottom, down], y) => {
    const row = Array.from({ length: columns }, (_, column) =>
      mix(cells[top * columns + column], cells[bottom * columns + column], down),
    );
    const line = across.map(([left, right, share]) => mix(row[left], row[right], share));
    levels.set(line, y * width);
  });
  return levels;
}

function grown(region, width) {
  const beside = (at) => (at % width > 0 && region[at - 1]) || ((at + 1) % width && region[at + 1]);
  return region.map((own, at) => own || beside(at) || region[at - width] || region[at + width]);
}

/** What is over a half also gets a line in white and black, which shows on any ground. */
function canvasOf(map, width, height) {
  const levels = stretched(map, width, height);
  const layer = new ImageData(width, height);
  levels.forEach((level, at) => layer.data.set(PALETTE[level], 4 * at));
  const thickness = Math.max(1, Math.round(Math.sqrt(width * height) / LINES_ACROSS));
  let hot = levels.map((level) => level > 255 / 2);
  for (const tone of hot.includes(1) ? [255, 0] : []) {
    const inner = hot;
    for (let step = 0; step < thickness; step++) hot = grown(hot, width);
    hot.forEach((own, at) => own > inner[at] && layer.data.set([tone, tone, tone, 255], 4 * at));
  }
  const canvas = h("canvas", { width, height });
  canvas.getContext("2d").putImageData(layer, 0, 0);
  return canvas;
}

/** A layer for a picture whose width is `aspect` times its height. */
export function overlay(map, aspect) {
  const side = (share) => Math.ceil(LONG_SIDE * Math.min(share, 1));
  return canvasOf(map, side(aspect), side(1 / aspect));
}

/** Every level in turn, for a legend. */
export const scale = () => canvasOf(packed([PALETTE.map((_, level) => level / 255)]), 128, 1);
