// Sends the playground's questions to a finished job, and for a language model to its base too, and
// shows the answers as they stream in.

const form = document.getElementById("ask");
const status = document.getElementById("whereabouts");
const rounds = document.getElementById("rounds");
// The base and the tuned model each continue from their own replies.
const histories = { base: [], tuned: [] };
const subject = document.getElementById("subject");
// The chosen images, as parts of a message. Each side gets them once, and keeps them in its history.
let chosen = Promise.resolve([]);
// A detector's objects that score below this are not drawn.
const SURE = 0.5;
let stopper;

// Calls `hear` with each server-sent event: `note`, `warning`, `waiting`, `text`, `result` or `error`.
async function ask(question, hear) {
  const signal = stopper.signal;
  try {
    const headers = { "content-type": "application/json" };
    const reply = await fetch(form.action, { method: "POST", headers, body: JSON.stringify(question), signal });
    if (!reply.ok) {
      const { errors, detail } = await reply.json();
      return hear({ error: errors?.map(({ message }) => message).join(" ") ?? detail });
    }
    const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", read; !(read = await reader.read()).done; ) {
      const lines = (rest + read.value).split("\n");
      rest = lines.pop();
      for (const line of lines) if (line.startsWith("data:")) hear(JSON.parse(line.slice(5)));
    }
  } catch {
    if (!signal.aborted) hear({ error: form.dataset.lost });
  }
}

function shortfall(result) {
  if (result?.truncated) return form.dataset.truncated;
  return result?.finish_reason === "length" ? form.dataset.cut : "";
}

// Streams one answer into its box. Returns the result, if there is one.
async function answer(box, question) {
  const [output, remark] = [box.querySelector("p"), box.querySelector("small")];
  let whole;
  await ask(question, ({ note, warning, waiting, text, result, error }) => {
    if (warning) return box.append(Object.assign(document.createElement("div"), { className: "caution", textContent: warning }));
    if (note) status.textContent = note;
    if (text) output.textContent += text;
    if (!note) remark.textContent = waiting ?? error ?? shortfall(result);
    remark.classList.toggle("fault", Boolean(error));
    whole = result ?? whole;
  });
  if (stopper.signal.aborted) remark.textContent = form.dataset.stopped;
  box.classList.remove("pending");
  return whole;
}

async function inRound(work) {
  if (stopper) return;
  const round = document.getElementById("round").content.firstElementChild.cloneNode(true);
  stopper = new AbortController();
  form.classList.add("busy");
  await work(round);
  form.classList.remove("busy");
  stopper = null;
}

async function chat(round) {
  const { text, system, temperature, max_tokens: limit, with_base: withBase } = form.elements;
  const typed = text.value;
  round.querySelector(".asked").textContent = typed;
  text.value = "";
  const images = await chosen;
  round.querySelector(".attached")?.append(...document.getElementById("chosen").children);
  if (!withBase.checked) round.querySelector("[data-side=base]").remove();
  rounds.append(round);
  form.scrollIntoView({ block: "nearest" });
  const opening = system?.value ? [{ role: "system", content: system.value }] : [];
  const hearFrom = async (box) => {
    const history = histories[box.dataset.side];
    const settings = { base: box.dataset.side === "base", temperature: temperature.value, max_tokens: limit.value };
    const areNew = images.length > 0 && !history.some((turn) => turn.content[0] === images[0]);
    const asked = { role: "user", content: areNew ? [...images, { type: "text", text: typed }] : typed };
    await answer(box, { messages: [...opening, ...history, asked], ...settings });
    const content = box.querySelector("p").textContent;
    if (content && system) history.push(asked, { role: "assistant", content });
    return content;
  };
  const replies = await Promise.all([...round.querySelectorAll("[data-side]")].map(hearFrom));
  if (!replies.some(Boolean) && !text.value) text.value = typed;
}

function dataUrl(file) {
  return new Promise((resolve) => {
    const reader = Object.assign(new FileReader(), { onloadend: () => resolve(reader.result) });
    reader.readAsDataURL(file);
  });
}

// Takes the images for the next message from the file input, and shows them.
function choose() {
  const parts = [];
  const pictures = [...subject.files].map((file) => {
    const picture = Object.assign(new Image(), { alt: file.name });
    parts.push(dataUrl(file).then((url) => ({ type: "image_url", image_url: { url: (picture.src = url) } })));
    return picture;
  });
  document.getElementById("chosen").replaceChildren(...pictures);
  chosen = Promise.all(parts);
}

// Shows an image in a round, and returns it as a data URL.
async function show(round, file) {
  const image = await dataUrl(file);
  Object.assign(round.querySelector("img"), { src: image, alt: file.name });
  return image;
}

async function predict(round, question) {
  rounds.prepend(round);
  const result = await answer(round.querySelector("[data-side]"), question);
  const output = round.querySelector("[data-side] p");
  if (result) output.textContent = result.output || output.dataset.nothing;
  showShares(round, result);
  if (result?.objects) drawBoxes(round.querySelector("svg"), result);
}

function predictInputs(round) {
  const inputs = [...form.querySelectorAll("[data-input]")].map(({ dataset, value }) => [dataset.input, value]);
  const given = inputs.filter(([, value]) => value);
  const isRow = form.querySelector(".cells");
  const shown = isRow ? given.map((cell) => cell.join(" = ")) : given.map(([, value]) => value).reverse();
  round.querySelector(".asked").textContent = shown.join(isRow ? " · " : " | ");
  return predict(round, Object.fromEntries(inputs));
}

function drawBoxes(svg, { width, height, objects }) {
  const add = (tag, attributes) => {
    const shape = svg.appendChild(document.createElementNS(svg.namespaceURI, tag));
    for (const entry of Object.entries(attributes)) shape.setAttribute(...entry);
    return shape;
  };
  svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
  const sure = objects.filter(({ score }) => score >= SURE);
  const labels = [...new Set(sure.map(({ label }) => label))].sort();
  for (const { label, score, bbox: [x, y, across, down] } of sure) {
    const [colour, size] = [`line-${labels.indexOf(label) % 8}`, width / 36];
    add("rect", { x, y, width: across, height: down, class: colour });
    add("text", { x: Math.max(x, 0) + size / 4, y: Math.max(y, 0) + size, "font-size": size }).textContent = `${label} ${(100 * score).toFixed(0)}%`;
  }
}

function showShares(round, result) {
  for (const [label, share] of Object.entries(result?.probabilities ?? {}).sort(([, a], [, b]) => b - a)) {
    const row = round.querySelector("table").insertRow();
    row.insertCell().textContent = label;
    row.insertCell().append(Object.assign(document.createElement("progress"), { value: share, ariaLabel: label }));
    row.insertCell().textContent = `${(100 * share).toFixed(1)}%`;
  }
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  inRound("inputs" in form.dataset ? predictInputs : chat);
});
form.addEventListener("keydown", (event) => {
  if (event.target.type !== "textarea" || event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  form.requestSubmit();
});
form.elements.image?.addEventListener("change", async ({ target }) => {
  for (const file of [...target.files]) await inRound(async (round) => predict(round, { image: await show(round, file) }));
  target.value = "";
});
subject?.addEventListener("change", choose);
// A browser may restore the choice when the page is reloaded.
if (subject) choose();
document.getElementById("halt")?.addEventListener("click", () => stopper?.abort());
document.getElementById("forget")?.addEventListener("click", () => {
  rounds.replaceChildren();
  Object.assign(histories, { base: [], tuned: [] });
  if (subject) choose();
});
