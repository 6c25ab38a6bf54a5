// The page's loop: read the gateway once a second, and hand what it says to the panels.

import { forgetKey, get, hasKey, setKey } from "./api.js";
import { showAsk } from "./ask.js";
import { showAudits } from "./audits.js";
import { $, say } from "./dom.js";
import { showNetwork } from "./network.js";
import { showTraffic } from "./traffic.js";

const POLL_MS = 1000;
const pause = () => new Promise((resolve) => setTimeout(resolve, POLL_MS));

function showStatus(tone, text, trouble) {
  $("#status").className = `badge ${tone}`;
  say($("#status"), text);
  say($("#trouble"), trouble);
}

/** Resolves once the user has given a key. */
async function askForKey() {
  say($("#key-error"), hasKey() ? "that key was refused; check it and try again" : "");
  forgetKey();
  showStatus("warn", "Locked");
  $("#main").hidden = $("#forget").hidden = true;
  $("#unlock").hidden = false;
  $("#key").focus();
  await new Promise((resolve) => $("#unlock").addEventListener("submit", resolve, { once: true }));
  setKey($("#key").value.trim());
  $("#key").value = "";
}

async function refresh() {
  const gateway = await get("v1/dashboard");
  $("#unlock").hidden = true;
  $("#main").hidden = false;
  $("#forget").hidden = !hasKey();
  showTraffic(gateway.traffic);
  const [{ clients, quorum }, rules] = await Promise.all([get("v1/clients"), get("v1/rules")]);
  const ready = clients.filter((client) => client.state === "ready");
  if (ready.length >= quorum) showStatus("good", "Ready");
  else showStatus("warn", "Waiting for clients");
  showNetwork(clients, quorum);
  showAsk(gateway, rules, ready.length >= quorum);
  showAudits(gateway.audits, ready);
}

function offerTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const show = () => {
    const theme = localStorage.getItem("coinfer-theme") ?? (system.matches ? "dark" : "light");
    document.documentElement.dataset.theme = theme;
    $("#theme").textContent = theme === "dark" ? "Light" : "Dark";
  };
  $("#theme").addEventListener("click", () => {
    localStorage.setItem("coinfer-theme", $("#theme").textContent.toLowerCase());
    show();
  });
  system.addEventListener("change", show);
  show();
}

offerTheme();
$("#unlock").addEventListener("submit", (event) => event.preventDefault());
$("#forget").addEventListener("click", () => {
  forgetKey();
  location.reload();
});

for (;;) {
  try {
    if (!document.hidden) await refresh();
  } catch (error) {
    if (error.status === 401) {
      await askForKey();
      continue;
    }
    showStatus("bad", "Offline", `${error.message}. This page keeps trying.`);
    showNetwork(null);
  }
  await pause();
}
