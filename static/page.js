// Handles what any page may have: confirmation prompts, double clicks, inputs that submit their form
// on change, and copy buttons.

document.addEventListener("click", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

// A second request would cancel the first one's answer, and then be refused because the first has worked.
// The wait ends after a while, in case the user has stopped the page from loading.
const PATIENCE_MS = 30_000;
let pending;
document.addEventListener("submit", (event) => {
  const { target: form, submitter } = event;
  if (event.defaultPrevented || form.method !== "post") return;
  const request = JSON.stringify([form.getAttribute("action"), submitter?.formAction, [...new FormData(form, submitter)]]);
  if (pending?.request === request && event.timeStamp < pending.until) event.preventDefault();
  else pending = { request, until: event.timeStamp + PATIENCE_MS };
});
addEventListener("pageshow", () => (pending = null));

document.addEventListener("change", ({ target }) => "submits" in target.dataset && target.form.requestSubmit());

document.addEventListener("click", async ({ target: button }) => {
  if (!button.dataset.copied || button.dataset.label) return;
  const text = button.parentElement.querySelector("pre");
  getSelection().selectAllChildren(text);
  // The Clipboard API needs HTTPS or localhost, so `execCommand` is the fallback.
  const byApi = navigator.clipboard?.writeText(text.textContent).then(() => true, () => false);
  if (!(await byApi) && !document.execCommand("copy")) return;
  button.dataset.label = button.textContent;
  button.textContent = button.dataset.copied;
  setTimeout(() => {
    button.textContent = button.dataset.label;
    delete button.dataset.label;
  }, 1500);
});

// Reloading must not send the form again, which would make another token.
if (document.getElementById("token")) history.replaceState(null, "", location.href);
