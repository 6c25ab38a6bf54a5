// TIFF files without their metadata. What is needed to draw one keeps its place, since the file
// points to its parts by their offsets, and all else becomes zeros.

import { text } from "./bytes.js";

const [WIDTH, HEIGHT, COMPRESSION, DESCRIPTION, STRIPS] = [256, 257, 259, 270, 273];
const [ORIENTATION, SAMPLES, STRIP_SIZES, SUB_PAGES, XMP] = [274, 277, 279, 330, 700];
const METAMORPH_SLICES = 33629;
/** The tags that give the offsets of pixels, each with the tag of their lengths. */
const PIXELS = { 273: 279, 324: 325, 513: 514 };
/** The size, samples, compression, colours and layout of a page, and the mark of a RAW file. */
const NEEDED = [
  254, 255, 256, 257, 258, 259, 262, 266, 273, 274, 277, 278, 279, 281, 284, 292, 293, 317, 320,
  322, 323, 324, 325, 330, 332, 338, 339, 347, 513, 514, 529, 530, 531, 532, 32997, 32998, 34675, 50706,
];
const TYPE_SIZES = [0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8, 8, 8];

function reader(bytes) {
  const little = bytes[0] === 0x49;

  function read(place, size) {
    if (place + size > bytes.length) throw new RangeError("the file is cut short");
    const digits = [...bytes.subarray(place, place + size)];
    return (little ? digits.reverse() : digits).reduce((sum, byte) => sum * 256 + byte, 0);
  }

  const wide = read(2, 2) === 43 ? 8 : 4;
  const [head, step] = [wide === 8 ? 8 : 2, 4 + 2 * wide];

  /** A page's `entries`, and the place of the `link` to the next. */
  function page(start) {
    const link = start + head + read(start, head) * step;
    const entries = [];
    for (let place = start + head; place < link; place += step) {
      const [unit, count] = [TYPE_SIZES[read(place + 2, 2)] ?? 0, read(place + 4, wide)];
      const field = place + 4 + wide;
      const value = unit * count > wide ? read(field, wide) : field;
      const numbers = () => Array.from({ length: count }, (_, n) => read(value + n * unit, unit));
      entries.push({ tag: read(place, 2), place, value, count, size: unit * count, numbers });
    }
    return { entries: entries.filter(({ size }) => size > 0 && size < bytes.length), link };
  }

  return { read, page, little, wide, head, step, first: read(wide, wide) };
}

/** Undefined if these tags state none. Editors often leave broken EXIF on a sound picture. */
export function orientationIn(bytes) {
  try {
    const { page, first } = reader(bytes);
    const entry = page(first).entries.find(({ tag }) => tag === ORIENTATION);
    return entry?.numbers()[0];
  } catch {
    return undefined;
  }
}

/** What OME, ImageJ or tifffile says of channels and planes. The rest names people, files and dates. */
function layoutIn(description) {
  const pixels = /<(?:\w+:)?Pixels\s[^>]*/.exec(description)?.[0];
  const sizes = pixels?.match(/\b(Size[CZT]|DimensionOrder|SignificantBits)=["']\w+["']/g);
  if (sizes) return `<Pixels ${sizes.join(" ")}`;
  const shape = /^\{"shape": \[[\d, ]+\]/.exec(description);
  if (shape) return `${[shape, ...(description.match(/"axes": "\w+"|"truncated": true/g) ?? [])].join(", ")}}`;
  if (!description.startsWith("ImageJ=")) return "";
  return ["ImageJ=", ...(description.match(/^(images|channels)=\d+$/gm) ?? []), ""].join("\n");
}

export const turnIn = (xmp) => /tiff:Orientation(?:="|>)(\d)/.exec(xmp)?.[1];

/** XMP that says only which way is up, or nothing. */
export const bareXmp = (xmp) => (turnIn(xmp) ? `tiff:Orientation="${turnIn(xmp)}"` : "");

/** The tags that are cut down to what is needed. Of MetaMorph's dates, that is only their count. */
const CUT = { [DESCRIPTION]: layoutIn, [XMP]: bareXmp, [METAMORPH_SLICES]: () => "" };

/** The start and size of a lone page's slices, if it has several. As `_slices_of` in Python. */
function slicesOf(bytes, start, entries) {
  const entry = (wanted) => entries.find(({ tag }) => tag === wanted);
  const number = (tag) => entry(tag)?.numbers()[0] ?? 1;
  const { value = 0, size: length = 0 } = entry(DESCRIPTION) ?? {};
  const layout = layoutIn(new TextDecoder().decode(bytes.subarray(value, value + length)));
  const [from, isPlain] = [number(STRIPS), number(COMPRESSION) === 1];
  const size = entry(STRIP_SIZES)?.numbers().reduce((sum, each) => sum + each);
  let count = entry(METAMORPH_SLICES)?.count;
  if (layout.includes('"truncated"')) {
    const samples = JSON.parse(layout).shape.reduce((product, each) => product * each);
    count ??= samples / (number(WIDTH) * number(HEIGHT) * number(SAMPLES));
  } else if (isPlain && start < from && from + 2 * size <= bytes.length)
    count ??= /images=(\d+)/.exec(layout)?.[1];
  if (!(count > 1)) return null;
  const end = from + count * size;
  const hasTags = entries.some(({ value }) => from <= value && value < end);
  if (!isPlain || hasTags || !(end <= bytes.length)) throw new RangeError("slices are missing");
  return [from, end - from];
}

export function bareTiff(bytes) {
  const { read, page, little, wide, head, step, first } = reader(bytes);
  const bare = new Uint8Array(bytes.length);
  const keep = (start, size, to = start) => bare.set(bytes.subarray(start, start + size), to);
  const isCanonRaw = text(bytes, 8, 3) === "CR\x02";
  keep(0, isCanonRaw ? 11 : 2 * wide);
  // A set's loop also visits what is added on the way, and a ring of pages only once.
  const starts = new Set([first]);
  for (const start of starts) {
    const { entries, link } = page(start);
    const entry = (wanted) => entries.find(({ tag }) => tag === Number(wanted));
    const kept = entries.filter(({ tag }) => NEEDED.includes(tag) || tag in CUT);
    new DataView(bare.buffer).setUint16(start + (little ? 0 : head - 2), kept.length, little);
    for (const [index, { tag, place, value, size }] of kept.entries()) {
      const to = start + head + index * step;
      keep(place, tag in CUT && size <= wide ? step - wide : step, to);
      if (size <= wide) continue;
      if (!(tag in CUT)) keep(value, size);
      else {
        const needed = CUT[tag](new TextDecoder().decode(bytes.subarray(value, value + size)));
        bare.set(new TextEncoder().encode(needed).subarray(0, size), value);
      }
    }
    for (const [offsets, lengths] of Object.entries(PIXELS)) {
      const sizes = entry(lengths)?.numbers();
      for (const [index, offset] of entry(offsets)?.numbers().entries() ?? [])
        if (offset < bytes.length) keep(offset, sizes[index]);
    }
    const next = link + wide <= bytes.length ? read(link, wide) : 0;
    const isPage = (place) => place > 0 && place < bytes.length;
    const slices = start === first && !next && slicesOf(bytes, start, entries);
    if (slices) keep(...slices);
    if (next) keep(link, wide, start + head + kept.length * step);
    for (const other of [next, ...(entry(SUB_PAGES)?.numbers() ?? [])])
      if (isPage(other)) starts.add(other);
  }
  return [bare];
}
