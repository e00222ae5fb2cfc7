// Connects links, forms, dropped files and keys to the client.

import { drawPage, pinAddress, showMessage, showPage, startPolling, submitForm } from "./client.js";
import { editedFields } from "./morph.js";
import "./handles.js";

function uploadFiles(form, files) {
  const { maxBytes, tooLarge } = document.body.dataset;
  if (files.reduce((sum, file) => sum + file.size, 0) > maxBytes) showMessage(tooLarge);
  else if (files.length) submitForm(form, { extra: files.map((file) => ["files", file]) });
}

function applyFilters() {
  for (const input of document.querySelectorAll(".watchlist [type=search]")) filterRows(input.closest("section").querySelector("tbody"), input.value);
}

document.addEventListener("submit", (event) => {
  event.preventDefault();
  const { submitter } = event;
  const extra = submitter?.name ? [[submitter.name, submitter.value]] : [];
  submitForm(event.target, { action: submitter?.getAttribute("formaction") ?? undefined, extra });
});
document.addEventListener("input", ({ target }) => (editedFields.add(target), target.type === "search" && applyFilters()));
document.addEventListener("change", ({ target }) => {
  if (target.type === "file") {
    uploadFiles(target.form, [...target.files]);
    target.value = "";
  } else if (target.form?.hasAttribute("data-autosave")) submitForm(target.form, { action: "/do/update" });
});

document.addEventListener("click", (event) => {
  const { target } = event;
  for (const menu of document.querySelectorAll(".menu[open]")) if (!menu.contains(target)) menu.open = false;
  const link = target.closest("a[href^='/']:not([download])") ?? (!target.closest("button") && target.closest(".watchlist tbody tr")?.querySelector("a"));
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.replaceState({ scrollY }, "");
  history.pushState(null, "", link.href);
  showPage();
});
addEventListener("popstate", ({ state }) => showPage(state?.scrollY));

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") for (const menu of document.querySelectorAll(".menu")) menu.open = false;
  if (event.target.matches("input, select") || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "/") event.preventDefault(), document.querySelector("#add input").focus();
  if (!["j", "k"].includes(event.key)) return;
  document.querySelector(`[aria-keyshortcuts=${event.key}]`)?.click();
  const links = [...document.querySelectorAll(".watchlist tr:not([hidden]) a")];
  links[Math.max(links.indexOf(event.target) + (event.key === "j" ? 1 : -1), 0)]?.focus();
});

// A file goes to the page's last drop target: the portfolio's holdings, or else the watchlist.
const findDropTarget = () => [...document.querySelectorAll("[data-drop-target]")].at(-1);
document.addEventListener("dragover", (event) => (event.preventDefault(), document.body.classList.add("dropping")));
document.addEventListener("dragleave", () => document.body.classList.remove("dropping"));
document.addEventListener("drop", (event) => {
  event.preventDefault();
  document.body.classList.remove("dropping");
  uploadFiles(findDropTarget().form, [...event.dataTransfer.files]);
});

document.addEventListener("toggle", drawPage, true);
document.addEventListener("pagemorphed", applyFilters);
document.addEventListener("visibilitychange", startPolling);

// The cookie now holds the credential, so the token need not stay in the address bar or the history.
const url = new URL(location.href);
url.searchParams.delete("token");
history.replaceState(history.state, "", url);
history.scrollRestoration = "manual";
pinAddress();
drawPage();
startPolling();
