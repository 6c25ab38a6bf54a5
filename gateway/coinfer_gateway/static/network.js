// The members: their states, who holds which classes, and what has happened to them.

import {
  $,
  badge,
  clip,
  count,
  draw,
  empty,
  h,
  labelKey,
  notice,
  number,
  percent,
  table,
} from "./dom.js";
import { showTile } from "./tiles.js";

const TONES = { ready: "good", training: "warn", leaving: "warn", suspended: "bad", gone: "bad" };
const EVENTS = {
  ready: "is ready",
  training: "is training",
  leaving: "is leaving",
  suspended: "was suspended",
  gone: "is gone",
};
const CLASSES_SHOWN = 40;
const EVENTS_KEPT = 50;
const LINGER_MS = 15_000;

/** By name. A client that has gone stays for a while, so that one sees which it was. */
const known = new Map();
let watching = false;

function record(tone, ...text) {
  const time = h("time", {}, new Date().toLocaleTimeString());
  $("#activity").prepend(h("li", { class: tone }, ...text, time));
  $("#activity").children[EVENTS_KEPT]?.remove();
}

function follow(clients) {
  const names = new Set(clients.map((client) => client.name));
  const gone = [...known.values()].filter((client) => !names.has(client.name));
  for (const client of [
    ...clients,
    ...gone.map((c) => ({ since: Date.now(), ...c, state: "gone" })),
  ]) {
    const before = known.get(client.name);
    const tell = (what) => record(TONES[client.state], h("bdi", {}, client.name), ` ${what}`);
    if (!before || (before.state === "gone" && client.state !== "gone")) {
      if (watching) tell(`joined and ${EVENTS[client.state]}`);
    } else if (before.state !== client.state) tell(EVENTS[client.state]);
    else if (before.model_id !== client.model_id) tell("serves a new model");
    known.set(client.name, client);
    if (Date.now() - client.since > LINGER_MS) known.delete(client.name);
  }
  if (!watching) record("", `Watching ${count(clients.length, "client")}`);
  watching = true;
}

/** From each class's key to its first spelling and its number of images. */
function classesOf(clients) {
  const classes = new Map();
  for (const client of clients) {
    client.labels.forEach((label, index) => {
      const entry = classes.get(labelKey(label)) ?? { label, images: 0 };
      entry.images += client.counts[index];
      classes.set(labelKey(label), entry);
    });
  }
  return classes;
}

function row(client, keys, most) {
  const held = new Map(
    client.labels.map((label, index) => [labelKey(label), client.counts[index]]),
  );
  const busy = client.state === "training" || (client.state === "ready" && client.progress < 1);
  const doing = client.state === "ready" ? "ready, retraining" : "training";
  const state = busy ? `${doing} ${percent(client.progress, 0)}` : client.state;
  const cell = (images) => h("span", { "--share": images / most }, images ? String(images) : null);
  return h(
    "tr",
    { class: client.state },
    h("th", {}, clip(client.name)),
    h("td", { "--share": busy ? client.progress : 0 }, badge(TONES[client.state], state)),
    h("td", { class: "muted" }, clip(client.recipe)),
    number(client.held_out_accuracy === null ? "–" : percent(client.held_out_accuracy, 0)),
    keys.map((key) => h("td", { class: "held" }, cell(held.get(key) ?? 0))),
  );
}

function map(clients) {
  if (!clients.length) return empty("No client has joined. Start one with `coinfer client`.");
  const classes = classesOf(clients);
  const keys = [...classes.keys()]
    .sort((a, b) => classes.get(b).images - classes.get(a).images)
    .slice(0, CLASSES_SHOWN)
    .sort(new Intl.Collator("en", { numeric: true }).compare);
  const most = clients.flatMap((client) => client.counts).reduce((a, b) => Math.max(a, b), 1);
  const accuracy = h("th", { class: "number", title: "On its own held-out images" }, "Accuracy");
  const columns = keys.map((key) => h("th", { class: "held" }, clip(classes.get(key).label)));
  const cut = `These are the ${keys.length} largest of ${count(classes.size, "class", "classes")}.`;
  return [
    table(
      ["Client", "State", "Recipe", accuracy, ...columns],
      clients.map((c) => row(c, keys, most)),
    ),
    classes.size > keys.length && h("p", { class: "muted small" }, cut),
    ...clients.flatMap(({ name, warnings }) =>
      warnings.map((text) => notice("warn", `client ${name}: ${text}`)),
    ),
  ];
}

/** `clients` is null while the network cannot be seen. */
export function showNetwork(clients, quorum) {
  if (!clients) {
    for (const tile of ["clients", "classes"]) showTile(tile, "–", "", "Unknown while offline");
    return draw($("#clients"), null, () =>
      empty("The clients will show when the network answers."),
    );
  }
  follow(clients);
  const ready = clients.filter((client) => client.state === "ready");
  const training = clients.filter((client) => client.state === "training").length;
  const note = `${training ? `${training} training · ` : ""}Quorum of ${quorum}`;
  showTile("clients", String(ready.length), `of ${clients.length}`, note);
  const classes = [...classesOf(ready).values()];
  const images = classes.reduce((sum, entry) => sum + entry.images, 0);
  showTile("classes", String(classes.length), "", `From ${count(images, "private image")}`);
  const rows = [...known.values()].sort((a, b) => a.name.localeCompare(b.name));
  draw($("#clients"), rows, () => map(rows));
}
