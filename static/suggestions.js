// Marks each suggested model on the job form with its estimated memory, and with whether that fits.

const { root } = document.documentElement.dataset;
const form = document.getElementById("job");
const section = document.getElementById("suggestions");
const PAUSE_MS = 250;
let timer, asking, marked, latest;

const settings = () => String(new URLSearchParams([...new FormData(form)].filter(([name]) => !/^(form_.*|name|tags|notes|model)$/.test(name))));

function show({ note, marks }) {
  latest = { note, marks };
  document.getElementById("suggestions-note").textContent = note;
  for (const chip of section.querySelectorAll("[data-fill]")) {
    const { fit = "", text = "", title = "" } = marks[chip.value] ?? {};
    chip.dataset.fit = fit;
    chip.title = title;
    chip.querySelector("span").textContent = text;
  }
  section.removeAttribute("aria-busy");
}

async function ask() {
  const { signal } = (asking = new AbortController());
  try {
    const body = new URLSearchParams(new FormData(form));
    const reply = await fetch(`${root}/jobs/suggestions?lang=${document.documentElement.lang}`, { method: "POST", body, signal });
    if (!reply.ok) throw new Error(reply.statusText);
    show(await reply.json());
  } catch {
    if (signal.aborted) return;
    // Marks for other settings would mislead.
    marked = undefined;
    show({ note: "", marks: {} });
  }
}

form.addEventListener("refreshed", () => {
  // An update may have replaced the buttons.
  if (settings() === marked) return section.ariaBusy || show(latest);
  marked = settings();
  asking?.abort();
  clearTimeout(timer);
  section.setAttribute("aria-busy", true);
  timer = setTimeout(ask, PAUSE_MS);
});
