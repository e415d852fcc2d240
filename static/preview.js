// Reloads the data preview as soon as a drop-down changes.

const form = document.getElementById("settings");
const lead = document.getElementById("lead");
const usual = lead.textContent;

form.addEventListener("change", ({ target }) => {
  // The chosen columns are reset, because another task or dataset has other columns.
  if (["task", "data_path"].includes(target.name)) {
    for (const select of form.querySelectorAll("[data-column]")) select.value = "";
  }
  if (target.tagName === "SELECT" && !target.multiple) form.requestSubmit();
});

form.addEventListener("submit", () => (lead.textContent = lead.dataset.busy));
addEventListener("pageshow", () => (lead.textContent = usual));
