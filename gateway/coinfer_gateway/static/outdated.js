// Which answers the network could give better by now, as after an outage.

import { isOfPart } from "./parts.js";
import { isAnomaly, isMultiLabel, state } from "./state.js";

/** A client that was only slow gets this long, and the page learns meanwhile if it has gone. */
const SETTLING_MS = 5000;

const verdicts = new WeakMap();

/** What the network has gained since a query was sent. Queries that were sent together share it. */
function gains({ ready, classes }) {
  if (verdicts.get(ready)?.epoch !== state.epoch)
    verdicts.set(ready, {
      epoch: state.epoch,
      client: [...state.ready].some((name) => !ready.has(name)),
      class: [...state.classes.keys()].some((key) => !classes.has(key)),
    });
  return verdicts.get(ready);
}

/**
 * A loss outdates nothing, since it would trade good answers for worse. A query is renewed at most
 * once while the network stays as it is, so a client that never answers cannot drain a quota.
 */
export function isOutdated({ reply, prediction, rule, sent, renewed }) {
  if (!reply || renewed === state.epoch) return false;
  if (Boolean(prediction.findings) !== isMultiLabel()) return true;
  if (isOfPart(prediction) !== isAnomaly()) return true;
  if (sent.epoch === state.epoch && performance.now() - reply.arrived < SETTLING_MS) return false;
  const gained = gains(sent);
  const isCurrent = state.gateway.calibrations[rule]?.state === "current";
  if (reply.calibration === "current") return gained.class || (gained.client && isCurrent);
  const isBack = (name) => state.ready.has(name);
  return isCurrent || gained.client || gained.class || reply.missing_clients.some(isBack);
}
