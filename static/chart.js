// Draws the charts of one job, or of several overlaid. The server smooths and downsamples the
// series, so zooming in fetches them again and brings every step back.

const tools = () => document.getElementById("chart-tools");
const slider = document.getElementById("smoothing");
const unzoom = document.getElementById("unzoom");
const COLOURS = 8;
const token = (name, alpha = "") => () => getComputedStyle(document.body).getPropertyValue(name) + alpha;
const percent = (share, digits) => `${(100 * share).toFixed(digits)}%`;
const brief = (value, digits) => {
  const rounded = Number(value.toPrecision(digits));
  return value !== 0 && Math.abs(value) < 1e-3 ? rounded.toExponential() : String(rounded);
};
const plots = new WeakMap();
let zoom = null;
let drawnFor;
let loading = false;

const smoothing = () => (slider.value === "0" ? 0 : 1 - 0.6 ** slider.value);

// Returns the points and the style of each line of a chart. A smoothed line has the raw values
// drawn faintly behind it.
function linesOf(box, jobs) {
  return jobs.flatMap(({ label: job, series }, at) =>
    JSON.parse(box.dataset.lines).flatMap(([name, label], own) => {
      const colour = `--line-${jobs.length > 1 ? at % COLOURS : own % COLOURS}`;
      const isEvaluated = name.startsWith("valid_");
      const look = {
        label: jobs.length > 1 ? job : label,
        stroke: token(colour),
        width: 2,
        dash: own > 0 || at >= COLOURS ? [5, 4] : [],
        points: isEvaluated ? { show: true, size: 6 } : { show: false },
        value: (_, value) => (value == null ? "–" : "share" in box.dataset ? percent(value, 1) : brief(value, 5)),
      };
      const [raw, smooth] = [series[name] ?? [], series[`${name}_smooth`]];
      if (raw.length === 1) look.points = { show: true, size: 6 };
      if (!smooth) return [{ points: raw, look }];
      return [{ points: raw, look: { ...look, stroke: token(colour, "40"), width: 1, class: "raw" } }, { points: smooth, look }];
    }),
  );
}

// Returns the y range. It includes the points just outside the zoomed range, or a line between two
// evaluations would leave the plot.
function overAllPoints(plot) {
  const values = plot.data.slice(1).flat().filter((value) => value != null);
  return values.length ? uPlot.rangeNum(Math.min(...values), Math.max(...values), 0.1, true) : [0, 1];
}

function create(box, lines, data) {
  const size = () => ({ width: box.clientWidth, height: box.closest(".panels") ? 170 : 290 });
  const axis = { stroke: token("--muted"), grid: { stroke: token("--line"), width: 1 }, ticks: { show: false } };
  const wholeSteps = [0, 1, 2, 3, 4, 5, 6, 7].flatMap((power) => [1, 2, 5].map((unit) => unit * 10 ** power));
  const tick = (value) => (value == null ? "" : "share" in box.dataset ? `${brief(100 * value, 3)}%` : brief(value, 4));
  const roomFor = (_, labels) => Math.max(54, ...(labels ?? []).map((label) => 8 * label.length + 8));
  const select = (plot) => {
    const { left, width } = plot.select;
    if (width < 4) return;
    plot.setSelect({ width: 0, height: 0 }, false);
    const from = Math.floor(plot.posToVal(left, "x"));
    zoomTo([from, Math.max(from + 1, Math.ceil(plot.posToVal(left + width, "x")))]);
  };
  const options = {
    ...size(),
    cursor: { drag: { setScale: false } },
    hooks: { setSelect: [select] },
    scales: {
      x: { time: false, range: (_, min, max) => zoom ?? [min, Math.max(max, min + 1)] },
      y: box.id.startsWith("temperature") ? { distr: 3 } : { range: overAllPoints },
    },
    axes: [{ ...axis, incrs: wholeSteps, size: 28 }, { ...axis, values: (_, values) => values.map(tick), size: roomFor }],
    series: [{ label: tools().dataset.step, value: (_, step) => step ?? "–" }, ...lines.map(({ look }) => look)],
  };
  plots.get(box)?.destroy();
  if (!plots.has(box)) {
    new ResizeObserver(() => plots.get(box).setSize(size())).observe(box);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plots.get(box).redraw());
    box.addEventListener("dblclick", () => zoomTo(null));
  }
  box.replaceChildren();
  plots.set(box, new uPlot(options, data, box));
}

function draw(box, jobs) {
  const lines = linesOf(box, jobs);
  const data = uPlot.join(lines.map(({ points }) => [points.map(([x]) => x), points.map(([, y]) => y)]));
  if (plots.get(box)?.series.length === data.length) plots.get(box).setData(data);
  else if (data[0].length) create(box, lines, data);
}

async function refresh() {
  if (!tools()) return;
  const query = new URLSearchParams({ smoothing: smoothing(), ...(zoom && { from: zoom[0], to: zoom[1] }) });
  const { version, sources } = tools().dataset;
  const wanted = `${version} ${query} ${document.querySelectorAll(".chart").length}`;
  if (loading || wanted === drawnFor) return;
  loading = true;
  try {
    const load = async ({ url, label }) => ({ label, series: await (await fetch(`${url}?${query}`)).json() });
    const jobs = await Promise.all(JSON.parse(sources).map(load));
    for (const box of document.querySelectorAll(".chart")) draw(box, jobs);
    drawnFor = wanted;
  } finally {
    loading = false;
  }
  // The zoom, the smoothing or the data may have changed during the fetch.
  refresh();
}

function zoomTo(range) {
  zoom = range;
  unzoom.hidden = !zoom;
  document.getElementById("zoom-hint").hidden = Boolean(zoom);
  refresh();
}

slider?.addEventListener("input", refresh);
unzoom?.addEventListener("click", () => zoomTo(null));
document.addEventListener("htmx:after:swap", refresh);
refresh();
