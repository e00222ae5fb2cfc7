"use strict";
// The standalone page: its embedded data, and the view of one symbol among several.

const decompressed = {};

function decompressJson(id) {
  const decode = () => Uint8Array.from(atob(document.getElementById(id).textContent), (char) => char.charCodeAt(0));
  return (decompressed[id] ??= new Response(new Blob([decode()]).stream().pipeThrough(new DecompressionStream("gzip"))).json());
}

async function downloadCsv(name, symbol) {
  const tables = await decompressJson("spreadsheets");
  const [header, ...rows] = tables[name].split(/(?<=\n)/);
  const selected = symbol === undefined ? rows : rows.slice(...tables.row_spans[symbol]);
  // The byte-order mark tells Excel that the text is UTF-8.
  const file = new Blob(["\ufeff", header, ...selected], { type: "text/csv" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: `candlecast-${name}.csv` }).click();
}

// Of several symbols, #symbol=NAME shows one in place of the rest of the page, so the Back button leads to the list.
const [main, chosen, view] = ["main", "#chosen", "#view"].map((query) => document.querySelector(query));
const getSymbolHash = (row) => `#symbol=${encodeURIComponent(row.cells[0].textContent)}`;
let list = document.querySelector("#overview tbody");
let currentRow, scrollOffset;

function findAdjacentRow(offset) {
  const rows = [...list.querySelectorAll("[data-panel]:not([hidden])")];
  return rows[rows.indexOf(currentRow) + offset];
}

async function handleRoute() {
  const symbol = new URLSearchParams(location.hash.slice(1)).get("symbol");
  const row = chosen && [...list.querySelectorAll("[data-panel]")].find((each) => each.cells[0].textContent === symbol);
  const section = document.getElementById(location.hash.slice(1) || "none");
  if (section?.matches(".fold")) section.open = true;
  if (row) {
    const markup = (await decompressJson("panels"))[row.dataset.panel];
    if (!main.hidden) scrollOffset = scrollY;
    currentRow?.removeAttribute("aria-current");
    (currentRow = row).ariaCurrent = "true";
    view.querySelectorAll(".js-plotly-plot").forEach((chart) => Plotly.purge(chart));
    view.innerHTML = markup; // escaped by the same templates as the rest of the page
    [main.hidden, chosen.hidden] = [true, false];
    for (const button of chosen.querySelectorAll("[data-move]")) button.disabled = !findAdjacentRow(Number(button.dataset.move));
    scrollTo(0, chosen.offsetTop);
    chosen.querySelector("button").focus({ preventScroll: true });
  } else if (main.hidden) {
    [main.hidden, chosen.hidden] = [false, true];
    main.querySelectorAll(".js-plotly-plot").forEach((chart) => chart.checkVisibility() && Plotly.Plots.resize(chart));
    if (section) section.scrollIntoView();
    else scrollTo(0, scrollOffset);
    currentRow.querySelector("button").focus({ preventScroll: true });
  }
  fitTables();
  await drawCharts();
}

document.addEventListener("click", ({ target }) => {
  const { dataset } = target;
  const row = chosen && target.closest("[data-panel]");
  if (row) [list, location.hash] = [row.parentNode, getSymbolHash(row)];
  if (dataset.download) downloadCsv(dataset.download, dataset.symbol);
  if (dataset.move) location.replace(location.href.split("#")[0] + getSymbolHash(findAdjacentRow(Number(dataset.move))));
  if ("back" in dataset) location.hash = "list";
});

// Computed at load time, which may be long after the page was rendered.
for (const note of document.querySelectorAll("[data-last-day]")) {
  const days = Math.floor((Date.now() - Date.parse(note.dataset.lastDay)) / 86_400_000);
  if (days > 4) note.textContent = `The last price is ${days.toLocaleString("en")} days old today.`;
}

enhanceTables(document);
// Drawing is serialized, so that rapid navigation never replaces a partially drawn chart.
let drawn = handleRoute();
addEventListener("hashchange", () => (drawn = drawn.then(handleRoute)));
if (chosen) history.scrollRestoration = "manual";
