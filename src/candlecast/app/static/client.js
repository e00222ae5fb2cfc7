// The server owns the state and renders the pages. This sends it forms, and shows each new version of the page.

import { editedFields, morphChildren, resetFields } from "./morph.js";

const IDLE_POLL_MILLISECONDS = 1000;
const BUSY_POLL_MILLISECONDS = 300;
const parseHtml = (text) => new DOMParser().parseFromString(text, "text/html");
const getElement = (id) => document.getElementById(id);
let queue = Promise.resolve();
let plotly, pollTimer;

// Requests run one at a time, so that an older page never replaces a newer one.
function enqueue(task) {
  return (queue = queue.then(task).catch(reportError));
}

function setOffline(isOffline) {
  getElement("offline").hidden = !isOffline;
  if (isOffline) document.body.dataset.version = "";
}

export function showMessage(text, form) {
  const output = form?.querySelector("output");
  for (const element of [getElement("add-error"), getElement("message")]) element.textContent = "";
  (output ?? getElement("message")).textContent = text;
  getElement("message").hidden = !text || !!output;
}

// Returns null if there is no usable response, which the page then says.
async function send(url, options) {
  const response = await fetch(url, options).catch(() => null);
  setOffline(!response);
  if (response?.status === 403) location.reload();
  if (response?.status >= 500) showMessage("That failed unexpectedly. The app's terminal has the details.");
  return response?.ok ? response : null;
}

export async function drawPage() {
  fitTables();
  for (const element of document.querySelectorAll("[data-src]")) if (element.checkVisibility()) loadFragment(element);
  if (!document.querySelector(".chart")) return;
  await (plotly ??= new Promise((onload, onerror) => {
    document.head.append(Object.assign(document.createElement("script"), { src: "/static/plotly.js", onload, onerror }));
  }).catch(() => (plotly = undefined)));
  await drawCharts();
}

async function loadFragment(element) {
  const { src } = element.dataset;
  if (element.loadedSrc === src) return;
  element.loadedSrc = src;
  const markup = await (await send(src))?.text();
  if (markup === undefined || element.loadedSrc !== src) return;
  morphChildren(element, parseHtml(markup).body);
  await drawPage();
}

// Names the symbol of a page that chose one by default, so that a later refresh cannot choose another.
export function pinAddress() {
  const { url } = document.querySelector("[data-url]")?.dataset ?? {};
  if (url && !location.search) history.replaceState(history.state, "", url);
}

async function refresh({ isNewPage = false } = {}) {
  const url = location.href;
  const response = await send(url);
  if (!response || url !== location.href) return;
  const page = parseHtml(await response.text());
  const charts = [...document.querySelectorAll(".js-plotly-plot")];
  if (isNewPage) getElement("page").replaceChildren();
  for (const id of ["pages", "page", "undo"]) morphChildren(getElement(id), page.getElementById(id));
  resetFields(getElement("page"));
  for (const chart of charts) if (!chart.isConnected) Plotly.purge(chart);
  document.dispatchEvent(new Event("pagemorphed"));
  document.title = page.title;
  pinAddress();
  document.body.dataset.version = page.body.dataset.version;
  await drawPage();
}

async function poll() {
  clearTimeout(pollTimer);
  const status = document.hidden ? null : await (await send("/status"))?.json();
  pollTimer = setTimeout(() => enqueue(poll), status?.is_busy ? BUSY_POLL_MILLISECONDS : IDLE_POLL_MILLISECONDS);
  if (!status) return;
  if (status.version !== document.body.dataset.version) await refresh();
  for (const element of parseHtml(status.markup).body.children) if (getElement(element.id)) morphChildren(getElement(element.id), element);
  if (status.is_busy) await drawPage();
}

// The form is read when its turn comes, so that it includes every edit until then.
export function submitForm(form, { action = form.getAttribute("action"), extra = [] } = {}) {
  return enqueue(async () => {
    const body = new FormData(form);
    if (extra.some(([name]) => name === "files")) body.delete("files");
    for (const [name, value] of extra) value instanceof File ? body.append(name, value) : body.set(name, value);
    for (const field of form.elements) editedFields.delete(field);
    const reply = await (await send(action, { method: "POST", body }))?.json();
    if (!reply) return;
    showMessage(reply.error ?? "", form);
    if (form.id === "add" && !reply.error) form.reset();
    await refresh();
    await poll();
  });
}

export function showPage(scrollOffset = 0) {
  return enqueue(async () => {
    showMessage("");
    await refresh({ isNewPage: true });
    getElement("page").focus({ preventScroll: true });
    scrollTo(0, scrollOffset);
  });
}

export const startPolling = () => enqueue(poll);
