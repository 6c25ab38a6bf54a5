// The clients: their states, what each is given and gives away, and who holds which classes.

import { followClasses, record } from "./activity.js";
import { classesOf, nouns } from "./classes.js";
import {
  $,
  badge,
  code,
  count,
  draw,
  empty,
  h,
  hint,
  inOrder,
  named,
  notice,
  percent,
  table,
} from "./dom.js";
import { missingNotice } from "./missing.js";
import { isAnomaly, isMultiLabel, isReady, state } from "./state.js";
import { showTile } from "./tiles.js";

const TONES = {
  ready: "good",
  training: "warn",
  screening: "warn",
  leaving: "warn",
  suspended: "bad",
  gone: "bad",
};
const EVENTS = {
  ready: "is ready",
  training: "is training",
  screening: "is being screened",
  leaving: "is leaving",
  suspended: "was suspended",
  gone: "is gone",
};
const CLASSES_SHOWN = 40;
const LINGER_MS = 15_000;
/** Longer names do not fit above a column of counts. */
const SHORT_NAME = 4;
const FEW_CLASSES = 6;

/** By name. A client that has gone stays for a while, so that one sees which it was. */
const known = new Map();
let watching = false;

const hasAccuracy = () => !isMultiLabel() && !isAnomaly();

function follow(clients) {
  const names = new Set(clients.map((client) => client.name));
  const gone = [...known.values()].filter((client) => !names.has(client.name));
  for (const client of [
    ...clients,
    ...gone.map((c) => ({ since: Date.now(), ...c, state: "gone" })),
  ]) {
    const before = known.get(client.name);
    const tell = (what) => record(TONES[client.state], named(client.name), ` ${what}`);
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

function epsilonOf({ model_id: id, epsilon, epsilon_spent: spent, epsilon_unit: unit }) {
  if (typeof epsilon !== "number") return id ? "∞" : "–";
  const [own, all] = [epsilon, spent].map((value) => Number(value?.toPrecision?.(3)));
  const earlier = spent === "inf" ? " (∞ in all)" : all > own ? ` (${all} in all)` : "";
  return `${own}${unit === "group" ? " a group" : ""}${earlier}`;
}

function row(client, keys, most) {
  const held = classesOf([client]);
  const busy = client.state === "training" || (isReady(client) && client.progress < 1);
  const doing = isReady(client) ? "ready, retraining" : "training";
  const text = busy ? `${doing} ${percent(client.progress, 0)}` : client.state;
  const cell = (images) => h("span", { "--share": (images ?? 0) / most }, images?.toString());
  const [epsilon, input] = [epsilonOf(client), client.input || "–"];
  const accuracy = client.held_out_accuracy === null ? "–" : percent(client.held_out_accuracy, 0);
  const status = () =>
    h("span", { "--share": busy ? client.progress : 0 }, badge(TONES[client.state], text));
  // A phone has no room for these columns, and shows them below the name.
  const facts = h(
    "span",
    { class: "narrow" },
    status(),
    hint(client.recipe, ` · ε\u00a0${epsilon} · ${input}`),
    !hasAccuracy() && client.images > 0 && hint(count(client.images, "image")),
  );
  return h(
    "tr",
    { class: client.state },
    h("th", {}, named(client.name), facts),
    h("td", { class: "wide" }, status()),
    [named(client.recipe), epsilon, input].map((fact) => h("td", { class: "wide muted" }, fact)),
    h("td", { class: "wide number" }, hasAccuracy() ? accuracy : client.images || "–"),
    keys.map((key) => h("td", { class: "held" }, cell(held.get(key)?.images))),
  );
}

function map(clients, classes) {
  if (!clients.length)
    return empty("No client has joined. Start one with ", code("coinfer client"));
  const keys = [...classes.keys()]
    .sort((a, b) => classes.get(b).images - classes.get(a).images)
    .slice(0, CLASSES_SHOWN)
    .sort(inOrder);
  const most = clients.flatMap((client) => client.counts).reduce((a, b) => Math.max(a, b), 1);
  const facts = ["State", "Recipe", "ε", "Gets"].map((name) => h("th", { class: "wide" }, name));
  const accuracy = h("th", { class: "wide number" }, hasAccuracy() ? "Accuracy" : "Images");
  const long = keys.some((key) => key.length > SHORT_NAME);
  const style = `held ${long ? "long" : ""} ${keys.length > FEW_CLASSES ? "many" : ""}`;
  const columns = keys.map((key) => h("th", { class: style }, named(classes.get(key).label)));
  const rows = clients.map((client) => row(client, keys, most));
  return table(["Client", ...facts, accuracy, ...columns], rows);
}

function notes(clients, classes) {
  const term = (name) => h("b", {}, name);
  const about = (tone, name, text) => notice(tone, named(name), text);
  return [
    classes.size > CLASSES_SHOWN &&
      hint(`These are the ${CLASSES_SHOWN} largest of ${count(classes.size, ...nouns())}.`),
    clients.length > 0 &&
      hint(
        [term("ε"), " bounds what a client gives away about one training image or group: "],
        "less is more private, and ∞ promises nothing. ",
        "Under a finite ε, its counts here are noisy. A client gets either your image's ",
        [term("pixels"), " or only its ", term("features"), ", which are not anonymous. "],
        hasAccuracy() &&
          h("span", { class: "wide" }, term("Accuracy"), " is on its own held-out images."),
      ),
    clients.map(({ name, state: now, reason, warnings }) => [
      now === "suspended" && about("bad", name, ` is suspended: ${reason}`),
      warnings.map((text) => about("warn", name, `: ${text}`)),
    ]),
  ];
}

export function showNetwork(network) {
  const { clients } = state;
  if (!clients) {
    for (const tile of ["clients", "classes", "calibration"])
      showTile(tile, "–", "", "Unknown while offline");
    for (const part of ["#client-notes", "#missing"]) draw($(part), null, () => null);
    return draw($("#clients"), null, () =>
      empty("The clients will show when the network answers."),
    );
  }
  follow(clients);
  if (!isAnomaly()) followClasses(state.classes);
  const training = clients.filter((client) => client.state === "training").length;
  const note = `${training ? `${training} training · ` : ""}Quorum of ${network.quorum}`;
  const expected = new Set([...clients.map(({ name }) => name), ...network.missing_clients]);
  showTile("clients", String(clients.filter(isReady).length), `of ${expected.size}`, note);
  const images = clients.filter(isReady).reduce((sum, client) => sum + client.images, 0);
  if (isAnomaly()) showTile("classes", images.toLocaleString("en"), "", "In the clients' banks");
  else showTile("classes", String(state.classes.size), "", `From ${count(images, "private image")}`);
  const rows = [...known.values()].sort((a, b) => inOrder(a.name, b.name));
  const classes = classesOf(isAnomaly() ? [] : rows);
  draw($("#clients"), rows, () => map(rows, classes));
  draw($("#client-notes"), rows, () => notes(rows, classes));
  const missing = [network.missing_clients, network.missing_classes];
  draw($("#missing"), missing, () => missingNotice(network));
}
