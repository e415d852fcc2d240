// The datasets page: an upload goes straight on to its preview.

document.getElementById("file").addEventListener("uploaded", ({ detail: stored }) => {
  if (stored) location.href = `/datasets/preview?${new URLSearchParams({ data_path: stored.data_path })}`;
});

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

// Large data takes a while to read.
const busy = document.getElementById("busy");
addEventListener("beforeunload", () => setTimeout(() => (busy.hidden = false), 300));
addEventListener("pageshow", () => (busy.hidden = true));
