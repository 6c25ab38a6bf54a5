// Throughput and latency over the last minute, from the differences of a gateway's totals.

import { count } from "./dom.js";
import { showSpark, showTile } from "./tiles.js";

const WINDOW_SECONDS = 60;
const RECENT_STEPS = 5;

/** By gateway, since totals of two gateways cannot be subtracted. */
const histories = new Map();

const rate = (from, to) => (to.images - from.images) / (to.time - from.time || 1);
const meanMs = (from, to) => (1000 * (to.seconds - from.seconds)) / (to.requests - from.requests);
const short = (value) => (value < 10 ? value.toFixed(1) : Math.round(value).toLocaleString("en"));

/** `now` is null while the gateway does not answer. */
export function showTraffic(now) {
  if (!now) {
    for (const tile of ["throughput", "latency"]) {
      showTile(tile, "–", "", "Unknown while offline");
      showSpark(tile, []);
    }
    return histories.clear();
  }
  const earlier = histories.get(now.instance) ?? [];
  const history = [...earlier.filter((then) => now.time - then.time <= WINDOW_SECONDS), now];
  histories.set(now.instance, history);
  const [first] = history;
  const steps = history.slice(1).map((to, index) => [history[index], to]);

  const failed = now.errors - first.errors;
  const note = failed
    ? `${count(failed, "request")} failed lately`
    : `${count(now.images, "image")} so far`;
  showTile(
    "throughput",
    short(rate(history.at(-1 - RECENT_STEPS) ?? first, now)),
    "images/s",
    note,
  );
  showSpark(
    "throughput",
    steps.map((step) => rate(...step)),
  );

  const requests = now.requests - first.requests;
  showSpark("latency", steps.map((step) => meanMs(...step)).filter(Number.isFinite));
  if (!requests) return showTile("latency", "–", "", "No recent query");
  const before = new Map(first.within);
  const [bound] = now.within.find(([b, n]) => n - (before.get(b) ?? 0) >= 0.95 * requests) ?? [];
  const tail = bound ? `95% within ${1000 * bound} ms` : "Some took very long";
  showTile("latency", short(meanMs(first, now)), "ms on average", tail);
}
