// The datasets page: an upload goes straight on to its preview.

const { root } = document.documentElement.dataset;

document.getElementById("file").addEventListener("uploaded", ({ detail: stored }) => {
  if (stored) location.href = `${root}/datasets/preview?${new URLSearchParams({ data_path: stored.data_path })}`;
});

// Large data takes a while to read.
const busy = document.getElementById("busy");
addEventListener("beforeunload", () => setTimeout(() => (busy.hidden = false), 300));
addEventListener("pageshow", () => (busy.hidden = true));
