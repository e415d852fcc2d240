// Keeps the job form in step with the server, which decides everything that the form shows. An empty
// control follows its default, and one that holds a value is the user's. The form also submits
// without JavaScript.

const { root } = document.documentElement.dataset;
const form = document.getElementById("job");
const lead = document.getElementById("lead");
const fields = [...form.querySelectorAll(".field")];
const parts = [...form.querySelectorAll("[data-part]")];
// Each part's HTML is kept as the server sent it, since other scripts add to some parts.
const partsShown = Object.fromEntries(parts.map((part) => [part.dataset.part, part.innerHTML]));
// One update is under way at a time. Its answer is dropped if the form has changed meanwhile.
let isUpdating = false;
let isOutdated = false;
let isSubmitting = false;
// The fields show their defaults for these values.
let shownFor;

const inputsOf = (name) => [...form.querySelectorAll(`[name="${name}"]`)];
const controlOf = (field) => field.querySelector("[name]");
const jobValues = () => String(new URLSearchParams([...new FormData(form)].filter(([name]) => !name.startsWith("form_"))));

function showDefaults(views) {
  for (const field of fields) {
    const control = controlOf(field);
    const view = views[control.name];
    control.dataset.default = view.default;
    if (!control.options) control.placeholder = view.placeholder;
    for (const option of control.options ?? []) {
      if (option.value === "") option.textContent = view.placeholder;
      // A disabled option would not be submitted, so the chosen one stays enabled.
      option.disabled = view.disabled.includes(option.value) && !option.selected;
    }
    field.querySelector(".help").textContent = view.help;
    field.classList.toggle("idle", !view.applies);
  }
}

function showNotes(field, { errors = [], warnings = [] }) {
  const notes = (texts, className) => texts.map((textContent) => Object.assign(document.createElement("p"), { className, textContent }));
  const help = field.querySelector(".help");
  help.parentElement.replaceChildren(...notes(errors, "fault"), ...notes(warnings, "caution"), help);
  controlOf(field).ariaInvalid = errors.length ? "true" : null;
  if (errors.length) field.closest("details")?.setAttribute("open", "");
}

function markOwnValues() {
  for (const field of fields) {
    const { name } = controlOf(field);
    field.classList.toggle("own", name !== "task" && inputsOf(name).some(({ value }) => value.trim()));
  }
  for (const badge of form.querySelectorAll(".changes")) {
    const count = badge.closest("details").querySelectorAll(".own:not(.idle)").length;
    badge.hidden = count === 0;
    badge.querySelector("b").textContent = count;
  }
  for (const chip of form.querySelectorAll("[data-fill]")) {
    const inputs = inputsOf(chip.dataset.fill);
    const own = inputs.map(({ value }) => value.trim()).filter(Boolean);
    chip.setAttribute("aria-pressed", (own.length ? own : [inputs[0].dataset.default]).includes(chip.value));
  }
}

// Keeps the controls' values in the history entry. A browser would not restore the inputs that a script
// has added, and would ask to submit again a page that a button has led to.
function remember() {
  const controls = [...form.querySelectorAll("[name]:not(button, [type=hidden])")];
  const state = Object.fromEntries(controls.map(({ name }) => [name, inputsOf(name).map(({ value }) => value)]));
  try {
    history.replaceState(state, "", /\/(new|clone)$/.test(location.pathname) ? null : `${root}/jobs/new`);
  } catch {
    // Safari refuses frequent calls. A later one keeps the same values.
  }
}

// Records the choices that the other values have been brought in line with, and tells the other scripts.
function settle() {
  const { task, hub, quant_bits: bits, form_before: before } = form.elements;
  before.value = JSON.stringify({ task: task.value, hub: hub.value, quant_bits: bits.value });
  remember();
  markOwnValues();
  form.removeAttribute("aria-busy");
  form.dispatchEvent(new CustomEvent("refreshed", { detail: jobValues() }));
}

async function update() {
  isOutdated = false;
  const body = new URLSearchParams(new FormData(form));
  const reply = await fetch(`${root}/jobs/preview?lang=${document.documentElement.lang}`, { method: "POST", body });
  const answer = await reply.json();
  if (isOutdated) return update();
  if (isSubmitting) return;
  for (const [name, value] of Object.entries(answer.follow_ups)) {
    inputsOf(name).forEach((input, at) => (input.value = at === 0 ? value ?? "" : ""));
  }
  if (jobValues() !== shownFor) {
    shownFor = jobValues();
    showDefaults(answer.fields);
    Object.assign(document.getElementById("follow-ups"), { textContent: answer.follow_up_notice ?? "", hidden: !answer.follow_up_notice });
  }
  for (const part of parts) {
    // Parsing gives the form in which the browser writes HTML. A part that is the same keeps its buttons.
    const html = Object.assign(document.createElement("template"), { innerHTML: answer[part.dataset.part] }).innerHTML;
    if (html !== partsShown[part.dataset.part]) part.innerHTML = partsShown[part.dataset.part] = html;
  }
  settle();
}

function refresh() {
  markOwnValues();
  form.setAttribute("aria-busy", true);
  isOutdated = true;
  if (isUpdating) return;
  isUpdating = true;
  // A failure does no harm, because submitting the form makes the same changes.
  update().catch(() => form.removeAttribute("aria-busy")).finally(() => (isUpdating = false));
}

// Removes what was said of the earlier values. The next check brings back whatever still holds.
function edited(control) {
  remember();
  const field = control.closest(".field");
  if (!field) return;
  showNotes(field, {});
  isSubmitting = false;
  for (const notice of form.querySelectorAll(":scope > .notice.error, #question, #billing")) notice.remove();
  form.dispatchEvent(new Event("edited"));
  refresh();
}

function addInput(name) {
  const inputs = inputsOf(name);
  const input = inputs[0].cloneNode();
  for (const attribute of ["id", "placeholder", "aria-invalid"]) input.removeAttribute(attribute);
  input.setAttribute("aria-label", inputs[0].labels[0].textContent);
  inputs.at(-1).after(input);
  return input;
}

// Adds a value to a repeatable field. Its default, if it has one, stays as the first value.
function add(name, value) {
  const inputs = inputsOf(name);
  if (inputs.every((own) => !own.value.trim())) inputs[0].value = inputs[0].dataset.default;
  const input = inputs.find((own) => !own.value.trim()) ?? addInput(name);
  input.value = value;
  if (!value) input.focus();
  edited(input);
}

function fill(name, value) {
  const inputs = inputsOf(name);
  if (inputs.length > 1) return add(name, value);
  inputs[0].value = value;
  edited(inputs[0]);
}

form.addEventListener("input", ({ target }) => edited(target));
// A text input's notes must stay when it loses the focus, so only a drop-down's change is an edit.
form.addEventListener("change", ({ target }) => (target.options ? edited(target) : target.closest(".field") && refresh()));
form.addEventListener("checked", ({ detail: { values, views } }) => {
  if (values !== jobValues()) return;
  shownFor = values;
  showDefaults(views);
  for (const field of fields) showNotes(field, views[controlOf(field).name]);
  markOwnValues();
});
form.addEventListener("click", ({ target }) => {
  const chip = target.closest("[data-fill]");
  if (chip) fill(chip.dataset.fill, chip.value);
  const adder = target.closest("[data-add]");
  if (adder) add(adder.dataset.add, adder.value);
});

const picker = document.getElementById("file");
document.getElementById("upload").addEventListener("click", () => picker.click());
const holdBack = (disabled) => form.querySelectorAll("#start, #ladder, #start-sweep").forEach((button) => (button.disabled = disabled));
picker.addEventListener("uploading", () => holdBack(true));
picker.addEventListener("uploaded", ({ detail: stored }) => {
  holdBack(false);
  if (stored) fill("data_path", stored.data_path);
});

document.getElementById("import-file").addEventListener("change", async ({ target }) => {
  document.getElementById("job-file").value = await target.files[0].text();
  document.getElementById("import").click();
});

document.getElementById("dataset-info-file").addEventListener("change", async ({ target }) => {
  document.getElementById("dataset-info").value = await target.files[0].text();
});

// Enter in the preset's name saves the preset. Elsewhere on the form, it starts the job.
document.getElementById("preset-name").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  event.preventDefault();
  document.getElementById("save-preset").click();
});

form.addEventListener("submit", ({ submitter }) => {
  isSubmitting = true;
  remember();
  if (!submitter?.classList.contains("language")) lead.textContent = partsShown.lead = lead.dataset.busy;
});

const isAsRendered = (control) => (control.options ? control.selectedIndex === Math.max(0, [...control.options].findIndex((option) => option.defaultSelected)) : control.value === control.defaultValue);

// After going back, `pageshow` comes once the browser has restored what it will.
addEventListener("pageshow", ({ persisted }) => {
  const returns = performance.getEntriesByType("navigation")[0]?.type !== "navigate";
  for (const [name, values] of Object.entries((returns && history.state) || {}).filter(([name]) => inputsOf(name).length)) {
    values.forEach((value, at) => ((inputsOf(name)[at] ?? addInput(name)).value = value));
  }
  form.elements.form_before.value = "";
  isSubmitting = false;
  if (persisted || ![...form.querySelectorAll(".field [name]")].every(isAsRendered)) {
    form.dispatchEvent(new Event("edited"));
    return refresh();
  }
  shownFor = jobValues();
  settle();
});
form.querySelector("[aria-invalid]")?.focus();
