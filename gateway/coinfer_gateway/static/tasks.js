// Choosing among several tasks. The page is about one, so another is another load.

import { FIRST_TASK, nameTask, task } from "./api.js";
import { $, draw, h } from "./dom.js";

/** The task that this load of the page is about, once it is known. */
let shown = task;

function addressOf(name) {
  const address = new URL(location);
  address.searchParams.set("task", name);
  return address;
}

/** A page never strays to another task: once that could happen, it names its own. */
export function showTasks({ tasks }) {
  const first = sessionStorage.getItem(FIRST_TASK);
  shown ||= tasks.includes(first) ? first : tasks[0];
  if (!task && shown) {
    sessionStorage.setItem(FIRST_TASK, shown);
    if (tasks.some((name) => name !== shown))
      history.replaceState(null, "", addressOf(nameTask(shown)));
  }
  const names = [...new Set([...tasks, shown])].filter(Boolean);
  $("#task").hidden = names.length < 2;
  draw($("#task"), names, () => names.map((name) => h("option", { value: name }, name)));
  $("#task").value = shown;
}

$("#task").addEventListener("change", ({ target }) => {
  const address = addressOf(target.value);
  address.hash = "";
  // The user may yet choose to stay, for labels that are not downloaded.
  target.value = shown;
  location.assign(address);
});
