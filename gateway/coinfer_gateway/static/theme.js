// Light or dark: as the system is, until the user chooses.

import { $ } from "./dom.js";

const STORED = "coinfer-theme";
const system = matchMedia("(prefers-color-scheme: dark)");

function show() {
  const theme = localStorage.getItem(STORED) ?? (system.matches ? "dark" : "light");
  document.documentElement.dataset.theme = theme;
  $("#theme").textContent = theme === "dark" ? "Light" : "Dark";
}

$("#theme").addEventListener("click", () => {
  localStorage.setItem(STORED, $("#theme").textContent.toLowerCase());
  show();
});
system.addEventListener("change", show);
show();
