// Opens an upload's preview as soon as the datasets page has sent it.

const { root } = document.documentElement.dataset;

document.getElementById("file").addEventListener("uploaded", ({ detail: stored }) => {
  if (stored) location.href = `${root}/datasets/preview?${new URLSearchParams({ data_path: stored.data_path })}`;
});

// A large dataset takes a while to read, so a notice shows while its preview loads.
const busy = document.getElementById("busy");
addEventListener("beforeunload", () => setTimeout(() => (busy.hidden = false), 300));
addEventListener("pageshow", () => (busy.hidden = true));
