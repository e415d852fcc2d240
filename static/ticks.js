// Tracks the jobs that are ticked for comparison, across refreshes, searches and pages.

const form = document.getElementById("compare");
const ticked = new Set(JSON.parse(sessionStorage.ticked ?? "[]"));

function show() {
  sessionStorage.ticked = JSON.stringify([...ticked]);
  for (const box of document.querySelectorAll("[name=jobs]")) box.checked = ticked.has(box.value);
  form.querySelector("b").textContent = ticked.size || "";
  document.getElementById("untick").hidden = ticked.size === 0;
}

document.addEventListener("change", ({ target: box }) => {
  if (box.name !== "jobs") return;
  if (box.checked) ticked.add(box.value);
  else ticked.delete(box.value);
  show();
});
form.addEventListener("formdata", ({ formData }) => formData.set("jobs", [...ticked].join(",")));
document.getElementById("untick").addEventListener("click", () => {
  ticked.clear();
  show();
});
document.addEventListener("htmx:after:swap", show);
show();
