// Asking for the API key, and saying whose it is.

import { forgetKey, hasKey, setKey } from "./api.js";
import { $, count, draw, named, say } from "./dom.js";

const RECHECK_MS = 10_000;

let wake = () => {};

/** Resolves once the user has given a key, or it is time to see whether one is still needed. */
export function lock() {
  if (hasKey()) say($("#key-error"), "that key was refused; check it and try again");
  forgetKey();
  $("#main").hidden = $("#forget").hidden = $("#user").hidden = true;
  if ($("#unlock").hidden) {
    $("#unlock").hidden = false;
    $("#key").focus();
  }
  return new Promise((resolve) => {
    wake = resolve;
    setTimeout(resolve, RECHECK_MS);
  });
}

export function unlock({ user }) {
  say($("#key-error"), "");
  $("#unlock").hidden = true;
  $("#main").hidden = false;
  $("#forget").hidden = !hasKey();
  $("#user").hidden = !user;
  draw(
    $("#user"),
    user,
    () =>
      user && [
        named(user.name),
        ` (${user.role})`,
        user.quota_left !== null && ` · ${count(user.quota_left, "image")} left`,
      ],
  );
}

$("#unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  say($("#key-error"), "");
  setKey($("#key").value.trim());
  $("#key").value = "";
  $("#key").focus();
  wake();
});
$("#forget").addEventListener("click", () => {
  // With the key go the labels, which name files.
  sessionStorage.clear();
  location.reload();
});
