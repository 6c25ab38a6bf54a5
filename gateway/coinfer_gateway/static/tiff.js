// TIFF files without their metadata. What is needed to draw one keeps its place, since the file
// points to its parts by their offsets, and all else becomes zeros.

import { text } from "./bytes.js";

const [DESCRIPTION, ORIENTATION, SUB_PAGES, XMP] = [270, 274, 330, 700];
/** The tags that give the offsets of pixels, each with the tag of their lengths. */
const PIXELS = { 273: 279, 324: 325, 513: 514 };
/** The size, samples, compression, colours and layout of a page, and the mark of a RAW file. */
const NEEDED = [
  254, 256, 257, 258, 259, 262, 266, 273, 274, 277, 278, 279, 281, 284, 292, 293, 317, 320, 322,
  323, 324, 325, 330, 332, 338, 339, 347, 513, 514, 529, 530, 531, 532, 32997, 32998, 34675, 50706,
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
      entries.push({ tag: read(place, 2), place, value, size: unit * count, numbers });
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
  const shaped = /^(\{"shape": \[[\d, ]+\]).*?("axes": "\w+")/.exec(description);
  if (shaped) return `${shaped[1]}, ${shaped[2]}}`;
  if (!description.startsWith("ImageJ=")) return "";
  return ["ImageJ=", ...(description.match(/^(channels|slices|frames)=\d+$/gm) ?? []), ""].join("\n");
}

export const turnIn = (xmp) => /tiff:Orientation(?:="|>)(\d)/.exec(xmp)?.[1];

/** XMP that says only which way is up, or nothing. */
export const bareXmp = (xmp) => (turnIn(xmp) ? `tiff:Orientation="${turnIn(xmp)}"` : "");

/** The tags of text that are cut down to what is needed. */
const CUT = { [DESCRIPTION]: layoutIn, [XMP]: bareXmp };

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
    if (next) keep(link, wide, start + head + kept.length * step);
    for (const other of [next, ...(entry(SUB_PAGES)?.numbers() ?? [])])
      if (isPage(other)) starts.add(other);
  }
  return [bare];
}
