"use strict";
// Fits tables to the page's width, and collapses, sorts and filters long ones.

const MAX_ROWS = 30;

// A table that is too wide becomes a list of cards, in which each cell shows its heading.
function fitTables() {
  for (const sheet of document.querySelectorAll(".sheet")) {
    if (!sheet.checkVisibility()) continue;
    sheet.classList.remove("stacked");
    if (sheet.scrollWidth <= sheet.clientWidth + 1) continue;
    const headings = [...sheet.querySelectorAll("th")].map((cell) => cell.textContent);
    for (const cell of sheet.querySelectorAll("td")) cell.dataset.heading = headings[cell.cellIndex];
    sheet.classList.add("stacked");
  }
}

// Collapses a long list behind a button with its row count. Returns the callback to run when its rows change.
function makeCollapsible(list, box) {
  const button = Object.assign(document.createElement("button"), { className: "action more" });
  let isOpen = false;
  const update = () => {
    const rows = [...list.children].filter((row) => !row.hidden);
    rows.forEach((row, index) => row.classList.toggle("folded", !isOpen && index >= MAX_ROWS));
    button.hidden = isOpen || rows.length <= MAX_ROWS;
    button.textContent = `Showing ${MAX_ROWS} of ${rows.length.toLocaleString("en")}. Show all`;
  };
  button.addEventListener("click", () => ((isOpen = true), update()));
  box.after(button);
  update();
  return update;
}

function sortRows(heading, body) {
  const direction = heading.ariaSort === "ascending" ? "descending" : "ascending";
  for (const other of heading.parentNode.children) other.ariaSort = other === heading ? direction : null;
  const compareRows = (first, second) => {
    const cells = [first, second].map((row) => row.cells[heading.cellIndex]);
    const texts = cells.map((cell) => cell.textContent);
    const emptyOrder = (texts[0] === "-") - (texts[1] === "-"); // these go last either way
    const order = heading.matches(".text") ? texts[0].localeCompare(texts[1]) : cells[0].dataset.value - cells[1].dataset.value;
    return emptyOrder || (direction === "ascending" ? order : -order);
  };
  body.append(...[...body.rows].sort(compareRows));
  const description = heading.closest(".symbols").querySelector("[data-order]");
  if (description) description.textContent = `by ${heading.textContent.toLowerCase()}, ${direction}`;
}

function filterRows(body, text) {
  for (const row of body.rows) row.hidden = !row.cells[0].textContent.toLowerCase().includes(text.trim().toLowerCase());
}

function enhanceTables(root) {
  for (const section of root.querySelectorAll(".symbols")) {
    const body = section.querySelector("tbody");
    const updateCollapsed = makeCollapsible(body, section.querySelector(".sheet"));
    section.querySelector("thead").addEventListener("click", ({ target }) => (sortRows(target.closest("th"), body), updateCollapsed()));
    section.querySelector("input")?.addEventListener("input", ({ target }) => (filterRows(body, target.value), updateCollapsed()));
  }
  for (const sheet of root.querySelectorAll(":not(.symbols) > .sheet.long")) makeCollapsible(sheet.querySelector("tbody"), sheet);
  for (const findings of root.querySelectorAll(".findings")) makeCollapsible(findings, findings);
}

document.addEventListener("toggle", fitTables, true);
addEventListener("resize", fitTables);
