// Asks a finished job, and for a language model its base too, and shows the answers as they come.

const form = document.getElementById("ask");
const status = document.getElementById("whereabouts");
const rounds = document.getElementById("rounds");
// Each side goes on from its own answers.
const histories = { base: [], tuned: [] };
let stopper;

// Gives `hear` each event of the answer: `note`, `waiting`, `text`, `result` or `error`.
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

// Fills one answer's box. Gives the result, if there is one.
async function answer(box, question) {
  const [output, remark] = [box.querySelector("p"), box.querySelector("small")];
  let whole;
  await ask(question, ({ note, waiting, text, result, error }) => {
    if (note) status.textContent = note;
    if (text) output.textContent += text;
    if (!note) remark.textContent = waiting ?? error ?? (result?.finish_reason === "length" ? form.dataset.cut : "");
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
  const asked = { role: "user", content: text.value };
  round.querySelector(".asked").textContent = text.value;
  text.value = "";
  if (!withBase.checked) round.querySelector("[data-side=base]").remove();
  rounds.append(round);
  form.scrollIntoView({ block: "nearest" });
  const opening = system?.value ? [{ role: "system", content: system.value }] : [];
  const hearFrom = async (box) => {
    const history = histories[box.dataset.side];
    const settings = { base: box.dataset.side === "base", temperature: temperature.value, max_tokens: limit.value };
    await answer(box, { messages: [...opening, ...history, asked], ...settings });
    const content = box.querySelector("p").textContent;
    if (content && system) history.push(asked, { role: "assistant", content });
    return content;
  };
  const replies = await Promise.all([...round.querySelectorAll("[data-side]")].map(hearFrom));
  if (!replies.some(Boolean) && !text.value) text.value = asked.content;
}

async function classify(round, file) {
  const image = await new Promise((resolve) => {
    const reader = Object.assign(new FileReader(), { onloadend: () => resolve(reader.result) });
    reader.readAsDataURL(file);
  });
  Object.assign(round.querySelector("img"), { src: image, alt: file.name });
  rounds.prepend(round);
  showShares(round, await answer(round.querySelector("[data-side]"), { image }));
}

async function predict(round) {
  const inputs = Object.fromEntries(new FormData(form));
  round.querySelector(".asked").textContent = Object.values(inputs).reverse().filter(Boolean).join(" | ");
  rounds.prepend(round);
  const result = await answer(round.querySelector("[data-side]"), inputs);
  const output = round.querySelector("[data-side] p");
  if (result) output.textContent = result.output || output.dataset.nothing;
  showShares(round, result);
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
  inRound("inputs" in form.dataset ? predict : chat);
});
form.addEventListener("keydown", (event) => {
  if (event.target.type !== "textarea" || event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  form.requestSubmit();
});
form.elements.image?.addEventListener("change", async ({ target }) => {
  for (const file of [...target.files]) await inRound((round) => classify(round, file));
  target.value = "";
});
document.getElementById("halt")?.addEventListener("click", () => stopper?.abort());
document.getElementById("forget")?.addEventListener("click", () => {
  rounds.replaceChildren();
  Object.assign(histories, { base: [], tuned: [] });
});
