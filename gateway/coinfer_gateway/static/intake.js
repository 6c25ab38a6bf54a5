// Files and folders that are chosen, dropped or pasted.

import { askAgain } from "./asking.js";
import { $, count, inOrder, reveal, say } from "./dom.js";
import { followTop } from "./grid.js";
import { state } from "./state.js";
import { newImage, select } from "./worklist.js";

const MOST_IMAGES = 10_000;
/** A folder is read no further than this, images or not. */
const MOST_FILES = 2 * MOST_IMAGES;
const NAMES_SHOWN = 3;
const LITTER = /(^|\/)(\.|__macosx\/|@eadir\/|(thumbs\.db|desktop\.ini|dicomdir)$)/i;
/** Browsers tell a type from the name, and DICOM files often have none. */
const MAY_BE_IMAGE = /^(image\/|application\/(dicom|octet-stream)$|$)/;

const note = (text) => say($("#intake-note"), text);

/** A file that was picked by hand is always tried. Of a folder, no document is sent. */
const isImage = ({ file, path }) => !path.includes("/") || MAY_BE_IMAGE.test(file.type);
const isLitter = (path) => path.includes("/") && LITTER.test(path.slice(path.indexOf("/")));

function some(found) {
  const names = found.slice(0, NAMES_SHOWN).map(({ path }) => path);
  return names.join(", ") + (found.length > NAMES_SHOWN ? ", …" : "");
}

/** Each is a `path`, with its `file` unless that cannot be read. */
function add(found) {
  const visible = found.filter(({ path }) => !isLitter(path));
  const readable = visible.filter(({ file }) => file);
  const wanted = readable.filter(isImage).sort((a, b) => inOrder(a.path, b.path));
  if (found.length > MOST_FILES || state.images.length + wanted.length > MOST_IMAGES)
    return note(`the page holds up to ${count(MOST_IMAGES, "image")}; choose fewer, or clear it`);
  const skipped = {
    "not an image": readable.filter((each) => !isImage(each)),
    "not readable": visible.filter(({ file }) => !file),
  };
  const notes = Object.entries(skipped)
    .filter(([, each]) => each.length)
    .map(([why, each]) => `Skipped ${count(each.length, "file")} (${why}): ${some(each)}.`);
  note([wanted.length ? "" : "That holds no image.", ...notes].join(" ").trim());
  if (!wanted.length) return;

  const held = new Map(state.images.map((image) => [image.key, image]));
  const images = wanted.map(({ file, path }) => {
    const image = newImage(file, path);
    if (held.has(image.key)) return Object.assign(held.get(image.key), { file });
    state.images.push(image);
    return image;
  });
  askAgain(images.filter((image) => image.status === "failed" || images.length === 1));
  select(images[0]);
  if (images.length === 1) return reveal($("#detail"));
  followTop();
  reveal($("#worklist"), 200);
}

async function walk(entry, found) {
  const path = entry.fullPath.slice(1);
  if (isLitter(path) || found.length > MOST_FILES) return;
  try {
    if (entry.isFile) return found.push({ path, file: await new Promise(entry.file.bind(entry)) });
    const reader = entry.createReader();
    // A folder's entries come a hundred at a time.
    for (let more; (more = await new Promise(reader.readEntries.bind(reader))).length;)
      for (const child of more) await walk(child, found);
  } catch {
    found.push({ path });
  }
}

async function receive(transfer) {
  // A transfer is emptied as soon as its event has been handled.
  const items = [...transfer.items].filter(({ kind }) => kind === "file");
  const given = items.map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
  const found = [];
  note(given.some(([entry]) => entry?.isDirectory) ? "reading the folder…" : "");
  for (const [entry, file] of given) {
    if (entry?.isDirectory) await walk(entry, found);
    else found.push({ file, path: file?.name ?? "" });
  }
  add(found);
}

$("#drop").addEventListener("click", () => $("#file").click());
$("#choose-folder").addEventListener("click", () => $("#folder").click());
for (const input of [$("#file"), $("#folder")]) {
  input.addEventListener("change", () => {
    add([...input.files].map((file) => ({ file, path: file.webkitRelativePath || file.name })));
    input.value = "";
  });
}

const highlight = (on) => document.body.classList.toggle("dragging", on);
const hasFiles = (transfer) => transfer.types.includes("Files");

addEventListener("paste", ({ clipboardData }) => hasFiles(clipboardData) && receive(clipboardData));
addEventListener("dragleave", () => highlight(false));
addEventListener("dragover", (event) => {
  event.preventDefault();
  highlight(true);
});
addEventListener("drop", (event) => {
  event.preventDefault();
  highlight(false);
  if (hasFiles(event.dataTransfer)) receive(event.dataTransfer);
  else note("that was no file; save the image, then drop it");
});
