// The user's images as a grid of cards, with the progress of asking, and the keys that go through it.

import { askAgain, askUnderChosenRule, holdUp, mayRetry, resume } from "./asking.js";
import { sameClass } from "./classes.js";
import { $, badge, count, draw, failure, h, joined, named, percent, reveal } from "./dom.js";
import { nameIn } from "./files.js";
import { answerLine, marksBadge, marksLine } from "./findings.js";
import { candidatesOf, isNew, proposal } from "./labels.js";
import { findings } from "./marks.js";
import { isOfPart, score } from "./parts.js";
import { inView, previewOf } from "./preview.js";
import { isAnomaly, isMultiLabel, onRender, render, renderSoon, state } from "./state.js";
import { GROUPS, isOwn, isPending, select, sortedImages, step } from "./worklist.js";

const PAGE = 120;
const CANDIDATES_SHOWN = 2;

const grid = $("#grid");
const cards = new WeakMap();
const owners = new WeakMap();
let shown = PAGE;
let following = false;
let scrolledTo = null;

const watcher = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries)
      inView[isIntersecting ? "add" : "delete"](owners.get(target));
    renderSoon();
  },
  { root: grid, rootMargin: "200px" },
);

export const focusCard = () => cards.get(state.selected)?.focus({ preventScroll: true });

/** Select the most doubtful image once all are answered, unless the user has begun by then. */
export function followTop() {
  following = true;
  render();
  focusCard();
}

function newCard(image) {
  const onclick = () => {
    select(image);
    focusCard();
    reveal($("#detail"));
  };
  const picture = h("img", { alt: "", draggable: false });
  const card = h("button", { onclick }, h("span", {}, picture), h("span"));
  cards.set(image, card);
  owners.set(card, image);
  watcher.observe(card);
  return card;
}

/** A badge's tone and text, and the line below it. */
function summary(image) {
  const { label, draft, prediction, group } = image;
  if (image.marks && isMultiLabel()) return [...marksBadge(image), marksLine(image)];
  if (draft.trim()) return ["warn", "only typed", named(`${draft}…`)];
  if (label && isAnomaly()) return ["own", "✓ labelled", named(label)];
  if (label && isNew(label)) return ["own", "✎ new class", named(label)];
  if (label === "") return ["", "left out", "–"];
  if (label) {
    const corrected = prediction && !sameClass(label, proposal(prediction) ?? "");
    return ["own", corrected ? "✎ corrected" : "✓ checked", named(label)];
  }
  if (isPending(image)) return ["", `${image.status}…`, "–"];
  if (!prediction) return [GROUPS.failed, "failed", "–"];
  if (prediction.findings) return [GROUPS[group], group, answerLine(prediction)];
  if (isOfPart(prediction)) return [GROUPS[group], group, score(prediction.anomaly)];
  const names = candidatesOf(prediction).map(named);
  const more = names.length > CANDIDATES_SHOWN && " or …";
  const line = names.length ? [joined(names.slice(0, CANDIDATES_SHOWN), " or "), more] : "–";
  return [GROUPS[group], group === "uncalibrated" ? percent(image.probability, 0) : group, line];
}

function showCard(image, stop) {
  const card = cards.get(image) ?? newCard(image);
  const [picture, url] = [card.querySelector("img"), previewOf(image)];
  if (url && picture.src !== url) picture.src = url;
  card.ariaPressed = String(image === state.selected);
  card.tabIndex = image === stop ? 0 : -1;
  card.title = image.path;
  const { status, label, draft, group, reply } = image;
  const given = [label, label && isNew(label), draft, [...(image.marks ?? [])], findings.length];
  draw(card.lastChild, [status, given, group, reply?.id], () => {
    const [tone, text, line] = summary(image);
    const file = h("span", { class: "file" }, h("bdi", {}, nameIn(image.path)));
    return [badge(tone, text), h("b", {}, line), file];
  });
  return card;
}

function showCards(images) {
  const position = images.indexOf(state.selected);
  if (position >= shown && position < shown + PAGE) shown += PAGE;
  const listed = images.filter((image, index) => index < shown || index === position);
  const wanted = new Set(listed.map((image) => showCard(image, images[Math.max(position, 0)])));
  const focused = grid.contains(document.activeElement);
  // Cards are moved and not made anew, so that a click is not lost while answers come in.
  for (const card of [...grid.children]) if (!wanted.has(card)) card.remove();
  [...wanted].forEach((card, index) => {
    if (grid.children[index] !== card) grid.insertBefore(card, grid.children[index] ?? null);
  });
  if (focused) focusCard();
  $("#more").hidden = images.length <= shown;
  $("#more").textContent = `Show more (${count(images.length - shown, "image")})`;
  $("#stepper").hidden = position < 0 || images.length < 2;
  $("#position").textContent = `${position + 1} of ${images.length}`;
}

/** Within the grid alone: on a phone, the page must stay at the answer. */
function scrollToSelected() {
  const card = cards.get(state.selected);
  if (!card || card === scrolledTo) return;
  scrolledTo = card;
  const [top, bottom] = [card.offsetTop - 4, card.offsetTop + card.offsetHeight + 4];
  grid.scrollTop = Math.min(top, Math.max(grid.scrollTop, bottom - grid.clientHeight));
}

function showProgress(images) {
  const groups = Object.groupBy(images, (image) => (isPending(image) ? "waiting" : image.group));
  const { waiting = [], failed = [] } = groups;
  const sizes = Object.keys(GROUPS)
    .filter((group) => groups[group] && group !== "waiting")
    .map((group) => [group, groups[group].length]);
  const total = count(images.length, "image");
  const done = images.length - waiting.length;
  draw($("#progress"), [sizes, total], () => [
    h("b", {}, waiting.length ? `${done.toLocaleString("en")} of ${total}` : total),
    sizes.map(([group, size]) => badge(GROUPS[group], `${size} ${group}`)),
    h(
      "span",
      { class: "bar", role: "progressbar", "aria-label": "Asked", "aria-valuenow": done },
      sizes.map(([group, size]) =>
        h("span", { class: GROUPS[group], "--share": size / images.length }),
      ),
    ),
  ]);
  $("#progress .bar").ariaValueMax = images.length;

  const unanswered = failed.filter(mayRetry).length;
  const reason = waiting.length ? holdUp(waiting[0]) : "";
  const retry = () => {
    askAgain(state.images.filter(mayRetry));
    resume();
  };
  draw($("#hold-up"), [reason, unanswered, images.length > 1], () => {
    if (images.length < 2) return null;
    if (reason) return failure("warn", `paused, and goes on by itself: ${reason}`);
    return unanswered > 0 && failure("bad", `${count(unanswered, "image")} got no answer`, retry);
  });
}

onRender(() => {
  const images = sortedImages();
  $("#worklist").hidden = !images.length;
  if (!images.length) shown = PAGE;
  showCards(images);
  showProgress(images);
  scrollToSelected();
  if (following && !images.some(isPending)) {
    following = false;
    queueMicrotask(() => isOwn(state.selected) && select(images[0]));
  }
});

grid.addEventListener("keydown", (event) => {
  const columns = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
  const sideways = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity };
  const places = { ...sideways, ArrowUp: -columns, ArrowDown: columns }[event.key];
  if (!places || event.defaultPrevented || event.altKey || event.metaKey) return;
  event.preventDefault();
  step(places);
});
for (const kind of ["keydown", "pointerdown"]) addEventListener(kind, () => (following = false));
$("#previous").addEventListener("click", () => step(-1));
$("#next").addEventListener("click", () => step(1));
$("#more").addEventListener("click", () => {
  shown += PAGE;
  render();
});
$("#again").addEventListener("click", () => {
  askUnderChosenRule(state.images);
  resume();
});
