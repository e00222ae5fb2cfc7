// The stop-loss and take-profit lines over the price chart, moved by pointer or by arrow key.

import { submitForm } from "./client.js";
import { editedFields } from "./morph.js";

const KEY_STEPS = { ArrowUp: 1, ArrowDown: -1, PageUp: 10, PageDown: -10 };
const STEPS_PER_AXIS = 100;
let isSubmitting = false;
let hasUnsentMove = false;
let isPointerDown = false;

// The price chart has fixed margins.
function getAxis(handle) {
  const chart = handle.parentNode.querySelector(".chart");
  if (!chart.layout) return null;
  const { margin, yaxis } = chart.layout;
  const [low, high] = yaxis.range;
  return { low, high, margin, top: chart.getBoundingClientRect().top + margin.t, height: chart.offsetHeight - margin.t - margin.b };
}

function positionHandles() {
  for (const handle of document.querySelectorAll(".handle")) {
    const axis = getAxis(handle);
    if (!axis) continue;
    const fraction = (axis.high - handle.ariaValueNow) / (axis.high - axis.low);
    Object.assign(handle, { ariaValueMin: axis.low, ariaValueMax: axis.high });
    Object.assign(handle.style, { top: `${axis.margin.t + fraction * axis.height}px`, right: `${axis.margin.r}px` });
    handle.style.visibility = fraction >= 0 && fraction <= 1 ? "visible" : "hidden";
  }
}

// At most one request is in flight, and the last position is always sent.
async function submitLevels(form) {
  hasUnsentMove = true;
  if (isSubmitting) return;
  isSubmitting = true;
  while (hasUnsentMove) {
    hasUnsentMove = false;
    if (!isPointerDown) document.querySelector(".dragging")?.classList.remove("dragging");
    await submitForm(form);
  }
  isSubmitting = false;
}

// A line stays on its side of the last close, where the trade is still open.
function moveHandle(handle, price) {
  const { field, decimals, side, last } = handle.dataset;
  const [{ low, high }, tick] = [getAxis(handle), 10 ** -decimals];
  const isBelow = (field === "stop") === (side === "long");
  const [min, max] = isBelow ? [Math.max(low, tick), last - tick] : [Number(last) + tick, high];
  const text = Math.min(Math.max(price, min), max).toFixed(decimals);
  const form = document.querySelector("form.levels");
  for (const [name, value] of [[field, text], ["side", side]]) editedFields.add(Object.assign(form.elements[name], { value }));
  handle.ariaValueNow = text;
  handle.querySelector("b").textContent = Number(text).toLocaleString("en", { minimumFractionDigits: decimals });
  handle.parentNode.classList.add("dragging"); // Freezes the chart, whose axis would otherwise move under the pointer.
  positionHandles();
  return submitLevels(form);
}

document.addEventListener("pointerdown", (event) => {
  const handle = event.target.closest(".handle");
  if (!handle) return;
  isPointerDown = true;
  handle.setPointerCapture(event.pointerId);
  handle.onpointermove = ({ clientY }) => {
    const { low, high, top, height } = getAxis(handle);
    moveHandle(handle, high - ((clientY - top) / height) * (high - low));
  };
  handle.onlostpointercapture = () => {
    handle.onpointermove = null;
    isPointerDown = false;
    submitLevels(document.querySelector("form.levels"));
  };
});
document.addEventListener("keydown", (event) => {
  const handle = event.target.closest(".handle");
  if (!handle || !(event.key in KEY_STEPS)) return;
  event.preventDefault();
  const { low, high } = getAxis(handle);
  moveHandle(handle, Number(handle.ariaValueNow) + (KEY_STEPS[event.key] * (high - low)) / STEPS_PER_AXIS);
});
for (const type of ["chartdrawn", "pagemorphed"]) document.addEventListener(type, positionHandles);
