"use strict";
// Draws each `.chart` from the JSON after it. A layout with `meta.ranges` is a price chart, whose axes fit the view.

const isTouch = matchMedia("(pointer: coarse)").matches;
const darkScheme = matchMedia("(prefers-color-scheme: dark)");
const DARK_COLORS = new Map(Object.entries({
  white: "#161b24", "#1b2430": "#e3e8ef", "#5b6675": "#98a3b3", "#aab2bd": "#566173", "#edf0f3": "#222a36", "#0072b2": "#56b4e9",
}));
const MIN_TAG_GAP_PIXELS = 20;

// Returns the function that converts an x value to a number: milliseconds, or the index of its category.
function createScale({ data, layout }) {
  const parseTime = (x) => Date.parse(x.length > 10 ? `${x.replace(" ", "T")}Z` : x);
  const categories = layout.xaxis.type === "category" && [...new Set(data.flatMap((trace) => trace.x))].sort();
  return (x) => (typeof x === "number" ? x : categories ? categories.indexOf(x) : parseTime(x));
}

// Shows candles if they cover the view and a line otherwise, and fits the price and volume axes to what is visible.
function fitView({ data, layout }, height) {
  const scale = createScale({ data, layout });
  const [start, end] = layout.xaxis.range.map(scale);
  const candles = data.find((trace) => trace.type === "candlestick");
  const isDetailed = start >= scale(layout.meta.detail_start) || !layout.meta.is_decimated;
  for (const trace of data) if (["candlestick", "bar"].includes(trace.type)) trace.visible = isDetailed;
  data.at(-1).visible = !(candles && isDetailed);
  for (const gap of layout.xaxis.rangebreaks ?? []) gap.enabled = isDetailed;
  const selectValues = (trace) =>
    [trace.y, trace.low, trace.high].flatMap((values) =>
      (values ?? []).filter((value, index) => value !== null && scale(trace.x[index]) >= start && scale(trace.x[index]) <= end));
  const prices = data.filter((trace) => trace.visible !== false && !trace.yaxis).flatMap(selectValues);
  if (!prices.length) return;
  if (end >= scale(layout.meta.cutoff)) prices.push(...layout.meta.levels);
  const [low, high] = [Math.min(...prices), Math.max(...prices)];
  const span = high - low || high / 100;
  const volumes = data.filter((trace) => trace.yaxis && isDetailed).flatMap(selectValues);
  layout.yaxis.range = [low - span * (volumes.length ? 0.22 : 0.06), high + span * 0.06];
  if (volumes.length) layout.yaxis2.range = [0, 7 * Math.max(...volumes)];
  const median = layout.annotations.find(({ name }) => name === "median");
  const pixelsPerUnit = (height - layout.margin.t - layout.margin.b) / (layout.yaxis.range[1] - layout.yaxis.range[0]);
  for (const tag of layout.annotations.filter(({ name }) => name === "bound"))
    tag.visible = Math.abs(tag.y - median.y) * pixelsPerUnit > MIN_TAG_GAP_PIXELS;
}

// Hides each label of the price axis that a tag would partly cover.
function finishDrawing(chart) {
  const tags = [...chart.querySelectorAll(".annotation")].map((tag) => tag.getBoundingClientRect());
  for (const label of chart.querySelectorAll(".ytick")) {
    const { top, bottom, left } = label.getBoundingClientRect();
    label.style.opacity = tags.some((tag) => tag.right > left && tag.top < bottom && tag.bottom > top) ? 0 : 1;
  }
  chart.dispatchEvent(new Event("chartdrawn", { bubbles: true }));
}

async function setRange(chart, range, pressedButton) {
  for (const button of chart.parentNode.querySelectorAll("[data-range]")) button.ariaPressed = button === pressedButton;
  Object.assign(chart.layout.xaxis, { range: [...range], autorange: false });
  if (chart.layout.meta) fitView(chart, chart.offsetHeight);
  await Plotly.react(chart, chart.data, chart.layout);
}

// Zooms about the right edge. A price chart zooms towards its forecast, and never beyond its bars.
function zoomChart(chart, factor) {
  const { meta, xaxis } = chart.layout;
  const scale = createScale(chart);
  const [start, end] = xaxis.range.map(scale);
  const newEnd = meta ? scale(meta.initial_range[1]) : end;
  let newStart = newEnd - (end - start) * factor;
  if (meta) newStart = Math.max(Math.min(newStart, scale(meta.max_start)), scale(meta.ranges.at(-1)[1]));
  setRange(chart, [newStart, newEnd].map((x) => (xaxis.type === "date" ? new Date(x).toISOString().slice(0, 19) : x)));
}

// The buttons are listed in full, since Plotly's own include one that uploads the chart.
// On a touch screen no button turns dragging on, so a finger on a chart always scrolls the page.
function buildConfig({ xaxis, meta }) {
  const createButton = (name, icon, click) => ({ name, title: name, icon: Plotly.Icons[icon], click });
  const hasTimeAxis = ["date", "category"].includes(xaxis.type);
  const buttons = [
    hasTimeAxis ? createButton("Zoom in", "zoom_plus", (chart) => zoomChart(chart, 0.5)) : "zoomIn2d",
    hasTimeAxis ? createButton("Zoom out", "zoom_minus", (chart) => zoomChart(chart, 2)) : "zoomOut2d",
    meta ? createButton("Reset axes", "home", (chart) => setRange(chart, chart.layout.meta.initial_range)) : "resetScale2d",
  ];
  return {
    responsive: true,
    displaylogo: false,
    showTips: false,
    doubleClick: meta ? false : "reset+autosize",
    showAxisDragHandles: !isTouch,
    displayModeBar: isTouch ? hasTimeAxis : meta ? true : "hover",
    modeBarButtons: [isTouch ? buttons : ["zoom2d", "pan2d", ...buttons, "toImage"]],
  };
}

async function drawChart(chart) {
  const [text, isDark] = [chart.nextElementSibling.textContent, darkScheme.matches];
  if (!window.Plotly || chart.drawnKey === text + isDark || !chart.checkVisibility()) return;
  const isNew = !chart.drawnKey;
  chart.drawnKey = text + isDark;
  const figure = JSON.parse(text, (key, value) => (isDark && key.endsWith("color") && DARK_COLORS.get(value)) || value);
  const { data, layout } = figure;
  if (layout.xaxis.type === "category" && chart.offsetWidth < 640) layout.xaxis.nticks = 2; // room for date and time
  if (layout.meta) {
    const isSameSeries = `${chart.layout?.meta?.initial_range}` === `${layout.meta.initial_range}`;
    if (isSameSeries) layout.xaxis.range = chart.layout.xaxis.range;
    layout.showlegend = false; // The caption explains the bands.
    fitView(figure, chart.offsetHeight);
  }
  await Plotly.react(chart, data, { ...layout, dragmode: isTouch ? false : "zoom" }, buildConfig(layout));
  if (isNew && layout.meta) {
    chart.on("plotly_relayout", (change) => "xaxis.range[0]" in change && setRange(chart, chart.layout.xaxis.range));
    chart.on("plotly_afterplot", () => finishDrawing(chart)); // after a resize too
    chart.on("plotly_doubleclick", () => setRange(chart, chart.layout.meta.initial_range));
    finishDrawing(chart);
  }
}

// A hidden chart has no width, so each is drawn when it is first shown.
async function drawCharts() {
  for (const chart of document.querySelectorAll(".chart")) if (chart.isConnected) await drawChart(chart);
}

document.addEventListener("click", ({ target }) => {
  if (!target.matches("[data-range]")) return;
  const chart = target.closest("figure").querySelector(".chart");
  const { ranges, initial_range: initialRange } = chart.layout.meta;
  setRange(chart, [ranges[target.dataset.range][1], initialRange[1]], target);
});
document.addEventListener("toggle", drawCharts, true);
darkScheme.addEventListener("change", drawCharts);
addEventListener("beforeprint", () => {
  for (const fold of document.querySelectorAll(".fold")) fold.open = true;
  document.querySelectorAll(".chart").forEach(drawChart);
});
