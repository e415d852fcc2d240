// What any page may have: a question before a button acts, a list that applies itself, and text to copy.

document.addEventListener("click", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

document.addEventListener("change", ({ target }) => "submits" in target.dataset && target.form.requestSubmit());

document.addEventListener("click", async ({ target: button }) => {
  if (!button.dataset.copied || button.dataset.label) return;
  const text = button.parentElement.querySelector("pre");
  getSelection().selectAllChildren(text);
  // The clipboard's own API needs HTTPS or localhost.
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
