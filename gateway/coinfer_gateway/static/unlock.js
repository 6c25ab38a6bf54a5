// Asking for the API key, and saying whose it is.

import { forgetKey, hasKey, setKey } from "./api.js";
import { resume } from "./asking.js";
import { $, count, draw, named, say } from "./dom.js";
import { forgetAll } from "./kept.js";
import { mayDiscard } from "./sheet.js";
import { state } from "./state.js";
import { clear } from "./worklist.js";

const RECHECK_MS = 10_000;
/** Where the tab keeps the name of the user whose labels it has. */
const OWNER = "coinfer-user";

let wake = () => {};
/** Whether a key has opened this page since it was loaded. */
let wasUnlocked = false;

/** A new load, so that no panel can keep anything. It never resolves. */
function startAfresh() {
  $("#main").hidden = true;
  state.images = [];
  if (wasUnlocked) history.replaceState(null, "", location.pathname);
  location.reload();
  return new Promise(() => {});
}

function dropLabels() {
  clear();
  forgetAll();
  sessionStorage.removeItem(OWNER);
}

/** Resolves once the user has given a key, or it is time to see whether one is still needed. */
export function lock() {
  if (hasKey()) say($("#key-error"), "that key was refused; check it and try again");
  forgetKey();
  state.locked = true;
  $("#key-note").hidden = !sessionStorage.getItem(OWNER) || !state.images.length;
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

/** The work on the page outlasts a key only if the next is known to be the same user's. */
export async function unlock({ user }) {
  const owner = sessionStorage.getItem(OWNER);
  const isAnother = owner !== null && owner !== user?.name;
  if (isAnother) dropLabels();
  if (isAnother || (state.locked && wasUnlocked && owner === null)) await startAfresh();
  if (user) sessionStorage.setItem(OWNER, user.name);
  wasUnlocked = hasKey();
  if (state.locked) {
    state.locked = false;
    resume();
  }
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
  if (!mayDiscard()) return;
  dropLabels();
  forgetKey();
  startAfresh();
});
