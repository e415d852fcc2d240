// Keeps the job form's estimate current. An estimate reads the data, so requests are debounced.

const { root } = document.documentElement.dataset;
const form = document.getElementById("job");
const card = document.getElementById("estimate");
const PAUSE_MS = 700;
let timer, asking;

const values = () => new URLSearchParams([...new FormData(form)].filter(([name]) => !/^(form_.*|name|tags|notes)$/.test(name)));
// These are the form values that the card describes, or null if the server left it empty.
let estimated = card.querySelector("[data-busy]") ? null : String(values());

async function ask() {
  const wanted = String(values());
  if (wanted === estimated) return;
  asking?.abort();
  const { signal } = (asking = new AbortController());
  estimated = wanted;
  card.setAttribute("aria-busy", true);
  const empty = card.querySelector("[data-busy]");
  if (empty) empty.textContent = empty.dataset.busy;
  try {
    const body = new URLSearchParams(new FormData(form));
    const reply = await fetch(`${root}/jobs/estimate?lang=${document.documentElement.lang}`, { method: "POST", body, signal });
    if (!reply.ok) throw new Error(reply.statusText);
    card.innerHTML = await reply.text();
    card.removeAttribute("aria-busy");
  } catch {
    // The card stays dimmed. Starting the job reports whatever is wrong.
    if (estimated === wanted) estimated = null;
  }
}

form.addEventListener("refreshed", () => {
  clearTimeout(timer);
  // A half-typed model id or path is not worth a request to the Hub.
  const isTyping = document.activeElement.matches("[list]") && document.activeElement.dataset.settled !== document.activeElement.value;
  if (!isTyping) timer = setTimeout(ask, PAUSE_MS);
});
form.addEventListener("change", ({ target }) => (target.dataset.settled = target.value));

form.addEventListener("submit", () => {
  clearTimeout(timer);
  asking?.abort();
});
