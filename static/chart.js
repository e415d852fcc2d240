// The job page's loss chart.

const box = document.getElementById("chart");
const token = (name) => () => getComputedStyle(box).getPropertyValue(name);
const size = () => ({ width: box.clientWidth, height: 310 });
let plot;
let drawnFor;
let loading = false;

function create(data) {
  const lines = { stroke: token("--line"), width: 1 };
  const axis = { stroke: token("--muted"), grid: lines, ticks: { show: false } };
  const value = (_, loss) => loss?.toFixed(4) ?? "–";
  const wholeSteps = [0, 1, 2, 3, 4, 5, 6, 7].flatMap((power) => [1, 2, 5].map((unit) => unit * 10 ** power));
  const options = {
    ...size(),
    scales: { x: { time: false, range: (_, min, max) => [min, Math.max(max, min + 1)] } },
    axes: [{ ...axis, incrs: wholeSteps, size: 28 }, { ...axis, size: 44 }],
    series: [
      { label: box.dataset.step, value: (_, step) => step ?? "–" },
      { label: box.dataset.train, stroke: token("--accent"), width: 2, value },
      { label: box.dataset.valid, stroke: token("--second"), width: 2, dash: [5, 4], points: { show: true, size: 7 }, value },
    ],
  };
  box.replaceChildren();
  plot = new uPlot(options, data, box);
  new ResizeObserver(() => plot.setSize(size())).observe(box);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot.redraw());
}

async function refresh() {
  const step = document.getElementById("live")?.dataset.step;
  if (loading || step === drawnFor) return;
  loading = true;
  try {
    const { train, valid } = await (await fetch(box.dataset.source)).json();
    const columns = (points) => [points.map(([x]) => x), points.map(([, y]) => y)];
    const data = uPlot.join([columns(train), columns(valid)]);
    if (plot) plot.setData(data);
    else if (data[0].length) create(data);
    drawnFor = step;
  } finally {
    loading = false;
  }
}

document.addEventListener("htmx:after:swap", refresh);
refresh();
