// Uploads the file that is picked, or dropped anywhere on the page. The file input fires
// "uploading" at the start and "uploaded" at the end.

const { root } = document.documentElement.dataset;
const picker = document.getElementById("file");
const status = document.getElementById("upload-status");
const bar = document.getElementById("upload-bar");
let request;

function say(text, className = "muted") {
  Object.assign(status, { textContent: text, className });
}

function upload(file) {
  request?.abort();
  if (file.size > Number(status.dataset.limit)) return say(status.dataset.tooLarge, "fault");
  // fetch() cannot report an upload's progress.
  const sent = (request = new XMLHttpRequest());
  const started = performance.now();
  sent.open("POST", `${root}/api/v1/datasets?lang=${document.documentElement.lang}`);
  sent.responseType = "json";
  sent.upload.onprogress = ({ loaded, total }) => {
    const seconds = Math.ceil(((performance.now() - started) / 1000) * (total / Math.max(loaded, 1) - 1));
    const left = new Intl.RelativeTimeFormat(document.documentElement.lang).format(seconds, "second");
    bar.value = loaded / total;
    say(`${status.dataset.sending} ${file.name} · ${Math.floor(100 * bar.value)}%${seconds > 2 ? ` · ${left}` : ""}`);
  };
  sent.onloadend = () => {
    const stored = sent.status === 201 ? sent.response : null;
    bar.hidden = true;
    if (stored) say(`✓ ${stored.name}`);
    else say(sent.response?.detail ?? status.dataset.failed, "fault");
    picker.dispatchEvent(new CustomEvent("uploaded", { detail: stored }));
  };
  const body = new FormData();
  body.append("file", file);
  Object.assign(bar, { hidden: false, value: 0 });
  picker.dispatchEvent(new Event("uploading"));
  sent.send(body);
}

picker.addEventListener("change", (event) => {
  event.stopPropagation();
  if (picker.files.length) upload(picker.files[0]);
  picker.value = "";
});

for (const name of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(name, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", name === "dragover");
    if (name !== "drop") return;
    const { files, items } = event.dataTransfer;
    if (files.length === 1 && !items[0].webkitGetAsEntry()?.isDirectory) upload(files[0]);
    else say(status.dataset.several, "fault");
  });
}
