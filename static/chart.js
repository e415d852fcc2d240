// The job page's charts. Each names its series, and their labels, in its data attributes.

const results = () => document.getElementById("results");
const token = (name) => () => getComputedStyle(document.body).getPropertyValue(name);
const fixed = (digits) => (_, value) => value?.toFixed(digits) ?? "–";
const percent = (digits) => (_, share) => (share == null ? "–" : `${(100 * share).toFixed(digits)}%`);
const evaluated = { stroke: token("--second"), dash: [5, 4], points: { show: true, size: 7 } };
const SERIES = {
  train: { stroke: token("--accent"), value: fixed(4) },
  valid: { ...evaluated, value: fixed(4) },
  accuracy: { ...evaluated, value: percent(1) },
  temperature: { stroke: token("--info"), value: fixed(2) },
};
const plots = new WeakMap();
let drawnFor;
let loading = false;

function create(box, names, data) {
  const size = () => ({ width: box.clientWidth, height: results().classList.contains("compact") ? 200 : 310 });
  const lines = { stroke: token("--line"), width: 1 };
  const axis = { stroke: token("--muted"), grid: lines, ticks: { show: false } };
  const wholeSteps = [0, 1, 2, 3, 4, 5, 6, 7].flatMap((power) => [1, 2, 5].map((unit) => unit * 10 ** power));
  const ticks = box.dataset.accuracy && { values: (plot, shares) => shares.map((share) => percent(0)(plot, share)) };
  const options = {
    ...size(),
    scales: {
      x: { time: false, range: (_, min, max) => [min, Math.max(max, min + 1)] },
      y: box.dataset.temperature ? { distr: 3 } : {},
    },
    axes: [{ ...axis, incrs: wholeSteps, size: 28 }, { ...axis, ...ticks, size: 44 }],
    series: [
      { label: results().dataset.step, value: (_, step) => step ?? "–" },
      ...names.map((name) => ({ label: box.dataset[name], width: 2, ...SERIES[name] })),
    ],
  };
  box.replaceChildren();
  const plot = new uPlot(options, data, box);
  plots.set(box, plot);
  new ResizeObserver(() => plot.setSize(size())).observe(box);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot.redraw());
}

async function refresh() {
  const step = document.getElementById("live")?.dataset.step;
  if (loading || step === drawnFor) return;
  loading = true;
  try {
    const series = await (await fetch(results().dataset.source)).json();
    const columns = (points) => [points.map(([x]) => x), points.map(([, y]) => y)];
    for (const box of document.querySelectorAll(".chart")) {
      const names = Object.keys(SERIES).filter((name) => name in box.dataset);
      const data = uPlot.join(names.map((name) => columns(series[name])));
      if (plots.has(box)) plots.get(box).setData(data);
      else if (data[0].length) create(box, names, data);
    }
    drawnFor = step;
  } finally {
    loading = false;
  }
}

document.addEventListener("htmx:after:swap", refresh);
refresh();
