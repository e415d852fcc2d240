// Sets up htmx for the pages that refresh themselves by polling.

// A refresh must not close what the reader has opened.
htmx.config.morphIgnore.push("open");

const offline = document.getElementById("offline");
document.addEventListener("htmx:error", () => (offline.hidden = false));
document.addEventListener("htmx:after:request", () => (offline.hidden = true));

// A hidden tab does not poll. Nor does one with unsaved notes, since the page reloads when the job
// ends and would lose them.
const hasUnsavedNotes = () => [...document.querySelectorAll("#notes [name]")].some((input) => input.value !== input.defaultValue);
document.addEventListener("htmx:before:request", (event) => (document.hidden || hasUnsavedNotes()) && event.preventDefault());
