// Choosing an image and a rule, and sending them.

import { showAnswer, showNoAnswer } from "./answer.js";
import { get, post } from "./api.js";
import { $, draw, empty, h, notice, say } from "./dom.js";

const MEANINGS = {
  auto: "the best rule that the answering clients allow",
  average: "every client counts the same",
  confidence: "a client counts as far as it recognises the image",
  softmax: "like confidence, with the differences softened",
  entropy: "a client counts as far as its answer is decisive",
  evidence: "a client is heard on each class as far as it knows that class",
  blend: "each client ranks its own classes, and shared classes join the rankings",
  robust: "like evidence, with a bound on what a lying client can do",
  learned: "a small network, fitted on labelled images, combines the answers",
};
const COARSE_PIXELS = 96;

let gateway = { votes: false, max_megabytes: Infinity };
let rule = "";
let image = null;
let latest = 0;
let awaitsNetwork = false;
let samplesAsked = false;

async function ask() {
  const turn = ++latest;
  awaitsNetwork = false;
  if (image.size > gateway.max_megabytes * 1e6) {
    const limit = `this file is over the limit of ${gateway.max_megabytes} MB; choose a smaller image`;
    return showNoAnswer(notice("bad", limit), gateway.votes);
  }
  if (!$("#answer .verdict")) showNoAnswer(empty("asking the network…"), gateway.votes);
  $("#answer").ariaBusy = "true";
  const form = new FormData();
  form.append("image", image);
  const query = new URLSearchParams({ rule, top_k: 5, explain: gateway.votes });
  const started = performance.now();
  try {
    const reply = await post(`v1/predict?${query}`, form);
    if (turn === latest) showAnswer(reply, performance.now() - started);
  } catch (error) {
    if (turn !== latest) return;
    awaitsNetwork = error.status === 503 && $("#status").matches(":not(.good)");
    showNoAnswer(notice("bad", error.message), gateway.votes);
  }
}

function choose(file, sample) {
  if (!file) return;
  image = file;
  for (const button of $("#samples").children) button.ariaPressed = String(button === sample);
  URL.revokeObjectURL($("#preview img")?.src);
  const preview = h("img", {
    src: URL.createObjectURL(file),
    alt: file.name,
    onload: () => preview.classList.toggle("coarse", preview.naturalWidth < COARSE_PIXELS),
    // Few browsers show HEIC or TIFF, which the gateway reads all the same.
    onerror: () => preview.replaceWith(`${file.name} (no preview)`),
  });
  $("#preview").replaceChildren(preview);
  ask();
}

async function offerSamples() {
  samplesAsked = true;
  const { samples } = await get("v1/dashboard/samples");
  const buttons = samples.map(({ label, png }) => {
    const bytes = Uint8Array.from(atob(png), (character) => character.charCodeAt(0));
    const file = new File([bytes], `${label}.png`, { type: "image/png" });
    return h(
      "button",
      { "aria-label": `Sample: ${label}`, onclick: (event) => choose(file, event.currentTarget) },
      h("img", { src: `data:image/png;base64,${png}`, alt: "" }),
      h("bdi", { class: "clip" }, label),
    );
  });
  $("#samples").replaceChildren(...buttons);
}

function chip({ name, available, reason }) {
  const onchange = () => {
    rule = name;
    say($("#rule-note"), MEANINGS[name]);
    if (image) ask();
  };
  const checked = name === rule ? "" : null;
  const input = h("input", { type: "radio", name: "rule", "data-key": name, checked, onchange });
  // A rule that cannot be used stays within reach, since choosing it is how one learns why.
  return h("label", { class: available ? "" : "unavailable", title: reason || null }, input, name);
}

export function showAsk(current, rules, hasQuorum) {
  gateway = current;
  rule ||= rules.default;
  draw($("#rules"), rules, () => rules.rules.map(chip));
  say($("#rule-note"), MEANINGS[rule]);
  if (!samplesAsked) offerSamples().catch(() => (samplesAsked = false));
  if (!image) showNoAnswer(null, gateway.votes);
  else if (awaitsNetwork && hasQuorum) ask();
}

$("#drop").addEventListener("click", () => $("#file").click());
$("#file").addEventListener("change", ({ target }) => {
  choose(target.files[0]);
  target.value = "";
});
addEventListener("paste", (event) => choose(event.clipboardData.files[0]));
addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
});
addEventListener("dragleave", () => document.body.classList.remove("dragging"));
addEventListener("drop", (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  const [file] = event.dataTransfer.files;
  if (file) choose(file);
  else
    showNoAnswer(notice("warn", "that was no file; save the image, then drop it"), gateway.votes);
});
