// What the pages that refresh themselves share.

// A refresh must not close what the reader has opened.
htmx.config.morphIgnore.push("open");

const offline = document.getElementById("offline");
document.addEventListener("htmx:error", () => (offline.hidden = false));
document.addEventListener("htmx:after:request", () => (offline.hidden = true));

// A tab that nobody sees asks for nothing.
document.addEventListener("htmx:before:request", (event) => document.hidden && event.preventDefault());

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});
