// Checks the job form as its values change, and keeps its estimate current. A check reads the data,
// so requests are debounced.

const { root } = document.documentElement.dataset;
const form = document.getElementById("job");
const card = document.getElementById("estimate");
const PAUSE_MS = 700;
let timer, asking;
// A page that has an estimate or a refusal already is not checked again until it is edited.
let isCurrent = !card.querySelector("[data-busy]") || Boolean(form.querySelector(".notice.error, [aria-invalid]"));
// The card describes these values.
let checked;

async function ask(values) {
  const { signal } = (asking = new AbortController());
  const empty = card.querySelector("[data-busy]");
  if (empty) empty.textContent = empty.dataset.busy;
  try {
    const body = new URLSearchParams(new FormData(form));
    const reply = await fetch(`${root}/jobs/estimate?lang=${document.documentElement.lang}`, { method: "POST", body, signal });
    if (!reply.ok) throw new Error(reply.statusText);
    card.innerHTML = await reply.text();
    checked = { values, views: JSON.parse(card.querySelector("[data-fields]").dataset.fields) };
    form.dispatchEvent(new CustomEvent("checked", { detail: checked }));
    card.removeAttribute("aria-busy");
  } catch {
    // The card stays dimmed. Starting the job reports whatever is wrong.
  }
}

function cancel() {
  clearTimeout(timer);
  asking?.abort();
}

form.addEventListener("edited", () => (isCurrent = false));
form.addEventListener("refreshed", ({ detail: values }) => {
  if (isCurrent) return;
  cancel();
  if (values === checked?.values) {
    form.dispatchEvent(new CustomEvent("checked", { detail: checked }));
    return card.removeAttribute("aria-busy");
  }
  card.setAttribute("aria-busy", true);
  // A half-typed model id or path is not worth a request to the Hub.
  const { activeElement: active } = document;
  if (!active.matches("[list][data-typing]")) timer = setTimeout(ask, PAUSE_MS, values);
});
form.addEventListener("input", ({ target }) => (target.dataset.typing = ""));
form.addEventListener("change", ({ target }) => delete target.dataset.typing);
form.addEventListener("focusout", ({ target }) => {
  // Text that was typed and taken back makes no `change` event.
  if (target.matches("[list][data-typing]")) target.dispatchEvent(new Event("change", { bubbles: true }));
});
form.addEventListener("submit", cancel);
