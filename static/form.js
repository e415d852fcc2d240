// Adds conveniences to the job form, which also submits without JavaScript.

const { root } = document.documentElement.dataset;
const form = document.getElementById("job");
const lead = document.getElementById("lead");
let previews = 0;

const inputsOf = (name) => [...form.querySelectorAll(`[name="${name}"]`)];

function valueOf(control) {
  return control.type === "checkbox" ? String(control.checked) : control.value.trim();
}

function hideIdleFields() {
  for (const field of form.querySelectorAll("[data-when]")) {
    const conditions = Object.entries(JSON.parse(field.dataset.when)).filter(([name]) => form.elements[name.replace("!", "")]);
    const holds = (name, values) => values.map(String).includes(valueOf(form.elements[name]));
    const applies = conditions.every(([name, values]) => (name[0] === "!" ? !holds(name.slice(1), values) : holds(name, values)));
    field.classList.toggle("idle", !applies);
  }
}

function markChanges() {
  for (const field of form.querySelectorAll("[data-usual]")) {
    const value = valueOf(field.querySelector("[name]"));
    const { usual } = field.dataset;
    const same = value === "" || value === usual || (usual !== "" && Number(value) === Number(usual));
    field.classList.toggle("changed", !same);
  }
  for (const badge of form.querySelectorAll(".changes")) {
    const count = badge.closest("details").querySelectorAll(".changed:not(.idle)").length;
    badge.hidden = count === 0;
    badge.querySelector("b").textContent = count;
  }
}

// Updates the hidden input that holds each field's prefilled value, or null once the user has
// edited the field.
function remember(name, value) {
  const memo = JSON.parse(form.elements.form_prefill.value);
  if (memo[name] !== null) form.elements.form_prefill.value = JSON.stringify({ ...memo, [name]: value });
}

function offerMethodsForBits() {
  const { quant_bits: bits, quant_method: method } = form.elements;
  for (const option of method.options) {
    option.disabled = bits.value !== "0" && !JSON.parse(option.dataset.bits).includes(Number(bits.value));
  }
  if (!method.selectedOptions[0].disabled) return;
  method.value = [...method.options].find((option) => !option.disabled).value;
  remember(method.name, method.value);
}

// Asks the server for the defaults of the untouched fields under the current choices, and for the
// schedule's plot.
async function preview() {
  const turn = ++previews;
  const body = new URLSearchParams(new FormData(form));
  const reply = await fetch(`${root}/jobs/preview?lang=${document.documentElement.lang}`, { method: "POST", body });
  const { values, usual, memo, lead: text, plot, snippets } = await reply.json();
  if (turn !== previews || !reply.ok) return;
  for (const field of form.querySelectorAll(".field")) {
    const control = field.querySelector("[name]");
    const { name } = control;
    if (control.type === "checkbox" || body.getAll(name).length > 1) continue;
    if (values[name] !== body.get(name) && control.value === body.get(name)) control.value = values[name];
    if ("usual" in field.dataset) field.dataset.usual = usual[name] ?? "";
  }
  form.elements.form_prefill.value = memo;
  lead.textContent = text;
  document.getElementById("plot").innerHTML = plot;
  document.getElementById("snippets").innerHTML = snippets;
  redraw();
  form.dispatchEvent(new Event("refreshed"));
}

function refresh() {
  redraw();
  // A failure does no harm, because submitting the form makes the same changes.
  preview().catch(() => {});
}

function redraw() {
  hideIdleFields();
  markChanges();
  for (const chip of form.querySelectorAll("[data-fill]")) {
    chip.setAttribute("aria-pressed", inputsOf(chip.dataset.fill).some(({ value }) => value === chip.value));
  }
}

// Puts a value into a repeatable field's first empty input, or into a new one.
function add(name, value) {
  const inputs = inputsOf(name);
  let input = inputs.find((own) => own.value.trim() === "");
  if (!input) {
    input = inputs[0].cloneNode();
    input.removeAttribute("id");
    input.setAttribute("aria-label", inputs[0].labels[0].textContent);
    inputs.at(-1).after(input);
  }
  input.value = value;
  if (!value) input.focus();
  remember(name, null);
  refresh();
}

function fill(name, value) {
  const inputs = inputsOf(name);
  if (inputs.length > 1) return add(name, value);
  inputs[0].value = value;
  refresh();
}

form.elements.quant_bits.addEventListener("change", offerMethodsForBits);
form.addEventListener("input", ({ target }) => {
  if (target.name) remember(target.name, null);
  refresh();
});
form.addEventListener("change", refresh);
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
  previews++;
  if (!submitter?.classList.contains("language")) lead.textContent = lead.dataset.busy;
});

// `pageshow` also fires after going back, when the browser has restored the old values.
addEventListener("pageshow", refresh);
form.querySelector("[aria-invalid]")?.focus();
