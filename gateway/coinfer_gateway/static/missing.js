// Who was there at the last calibration and does not answer, and which classes went with them.

import { count, h, joined, named, notice } from "./dom.js";
import { isAnomaly, isMultiLabel } from "./state.js";

const every = (names) =>
  joined(
    names.map((name) => h("b", {}, named(name))),
    ", ",
  );

/** From any reply that has `missing_clients` and `missing_classes`. It names them all. */
export function missingNotice({ missing_clients: clients, missing_classes: classes }) {
  if (!clients.length) {
    if (!classes.length) return null;
    return notice("missing bad", "No site labels ", every(classes), ", so no image is cleared.");
  }
  const [verb, outcome] = isMultiLabel()
    ? ["labels", "no image is cleared"]
    : ["holds", "such images get a wrong label"];
  const lost = classes.length > 0 && [` Nobody else ${verb} `, every(classes), `, so ${outcome}.`];
  const away = `${count(clients.length, "client")} ${clients.length > 1 ? "are" : "is"} missing: `;
  const effect = isAnomaly() ? " Scores may be higher, and more good parts flagged." : lost;
  return notice("missing bad", away, every(clients), ".", effect);
}
