// Conveniences on the form. It submits without them.

const form = document.getElementById("job");
const lead = document.getElementById("lead");
const hasSample = () => form.elements.data_path.value.trim() === form.dataset.sample;
let hadSample = hasSample();

function valueOf(control) {
  return control.type === "checkbox" ? String(control.checked) : control.value.trim();
}

function hideIdleFields() {
  for (const field of form.querySelectorAll("[data-when]")) {
    const conditions = Object.entries(JSON.parse(field.dataset.when));
    const applies = conditions.every(([name, allowed]) => allowed.map(String).includes(valueOf(form.elements[name])));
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

function offerMethodsForBits() {
  const { quant_bits: bits, quant_method: method } = form.elements;
  for (const option of method.options) {
    option.disabled = bits.value !== "0" && !JSON.parse(option.dataset.bits).includes(Number(bits.value));
  }
  if (method.selectedOptions[0].disabled) method.value = [...method.options].find((option) => !option.disabled).value;
}

// The sample's settings come and go with the sample, unless they were edited.
function followSample() {
  lead.textContent = hasSample() ? lead.dataset.sample : lead.dataset.own;
  if (hasSample() === hadSample) return;
  for (const [name, forSample] of Object.entries(JSON.parse(form.dataset.sampleSettings))) {
    const input = form.elements[name];
    const { usual } = input.closest(".field").dataset;
    const [from, to] = hadSample ? [forSample, usual] : [usual, forSample];
    if (Number(input.value) === Number(from)) input.value = to;
  }
  hadSample = hasSample();
}

function refresh() {
  followSample();
  hideIdleFields();
  markChanges();
  for (const chip of form.querySelectorAll("[data-fill]")) {
    chip.setAttribute("aria-pressed", form.elements[chip.dataset.fill].value === chip.value);
  }
}

function fill(name, value) {
  form.elements[name].value = value;
  refresh();
}

function upload(file) {
  const status = document.getElementById("upload-status");
  const start = document.getElementById("start");
  const say = (text, className = "muted") => Object.assign(status, { textContent: text, className });
  // fetch() cannot report an upload's progress.
  const request = new XMLHttpRequest();
  request.open("POST", `/api/v1/datasets?lang=${document.documentElement.lang}`);
  request.responseType = "json";
  request.upload.onprogress = ({ loaded, total }) => say(`${status.dataset.sending} ${Math.floor((100 * loaded) / total)}%`);
  request.onloadend = () => {
    start.disabled = false;
    if (request.status !== 201) return say(request.response?.detail ?? status.dataset.failed, "fault");
    say(`✓ ${request.response.name}`);
    fill("data_path", request.response.data_path);
  };
  const body = new FormData();
  body.append("file", file);
  start.disabled = true;
  request.send(body);
}

form.elements.quant_bits.addEventListener("change", offerMethodsForBits);
form.addEventListener("input", refresh);
form.addEventListener("change", refresh);
form.addEventListener("click", ({ target }) => target.dataset.fill && fill(target.dataset.fill, target.value));

const picker = document.getElementById("file");
document.getElementById("upload").addEventListener("click", () => picker.click());
picker.addEventListener("change", () => {
  if (picker.files.length) upload(picker.files[0]);
  picker.value = "";
});

form.addEventListener("submit", ({ submitter }) => {
  if (!submitter?.classList.contains("language")) lead.textContent = lead.dataset.busy;
});

// Also after going back, when the browser has put the old values in.
addEventListener("pageshow", () => {
  hadSample = hasSample();
  refresh();
});
form.querySelector("[aria-invalid]")?.focus();
