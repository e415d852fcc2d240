// What the pages that refresh themselves share.

// A refresh must not close what the reader has opened.
htmx.config.morphIgnore.push("open");

const offline = document.getElementById("offline");
document.addEventListener("htmx:error", () => (offline.hidden = false));
document.addEventListener("htmx:after:request", () => (offline.hidden = true));

// A tab that nobody sees asks for nothing. Nor does one with unsaved notes, which the job's end would reload.
const hasUnsavedNotes = () => [...document.querySelectorAll("#notes [name]")].some((input) => input.value !== input.defaultValue);
document.addEventListener("htmx:before:request", (event) => (document.hidden || hasUnsavedNotes()) && event.preventDefault());
