// Sets up htmx for the pages that refresh themselves by polling. Such a page never reloads, so what the
// reader has typed or chosen stays.

// A refresh must not close what the reader has opened.
htmx.config.morphIgnore.push("open");

const offline = document.getElementById("offline");
document.addEventListener("htmx:error", () => (offline.hidden = false));
document.addEventListener("htmx:after:request", () => (offline.hidden = true));

// A hidden tab does not poll. Nor does a page whose work has ended, which the last refresh shows by
// removing `hx-get`.
document.addEventListener("htmx:before:request", (event) => {
  if (document.hidden || !document.querySelector("#live[hx-get]")) event.preventDefault();
});
