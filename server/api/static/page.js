// The playground: it translates as one types.

import { Alignment } from "./alignment.js";
import { asCurl, call } from "./api.js";
import { element } from "./words.js";

const PAUSE_MS = 150;
const MAX_ALIGNED_LENGTH = 5000;
const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((node) => [node.id, node]));
const panes = { source: ui.mirror, target: ui.translation, heatmap: ui.heatmap };
const languageNames = new Intl.DisplayNames(["en"], { type: "language" });
let alignment = new Alignment(panes, "");
let pending = new AbortController();

function nameOf(code) {
  try {
    return languageNames.of(code);
  } catch {
    return code;
  }
}

function readGlossary() {
  const lines = ui.glossary.value.split("\n").filter((line) => line.trim());
  const entries = lines.map((line) => line.match(/^(.+?)[=\t](.+)$/)?.slice(1).map((part) => part.trim()));
  if (entries.includes(undefined)) throw new Error("Write each glossary line as: term = translation");
  return Object.fromEntries(entries);
}

function readRequest() {
  return {
    text: ui.text.value,
    source: ui.source.value,
    target: ui.target.value,
    format: ui.format.value,
    beam_size: Number(ui.beam.value),
    ...(Number(ui.alternatives.value) && { alternatives: Number(ui.alternatives.value) }),
    ...(ui.glossary.value.trim() && { glossary: readGlossary() }),
  };
}

function show(text, result = {}, status = "", error = "") {
  alignment = new Alignment(panes, text, result);
  ui.translation.lang = result.target ?? "";
  ui.translation.ariaBusy = false;
  ui.warnings.replaceChildren(...(result.warnings ?? []).map(({ message }) => element("li", message)));
  ui.others.replaceChildren(...(result.alternatives ?? []).map(({ text }) => element("li", text, { dir: "auto" })));
  ui.status.textContent = status;
  ui.error.textContent = error;
}

function describe({ translations: [result], model, usage }, milliseconds) {
  const facts = [
    [result.source, result.pivot, result.target].filter(Boolean).map(nameOf).join(" → "),
    model,
    `${usage.target_tokens} tokens in ${Math.round(milliseconds)} ms`,
    result.score !== null && `score ${result.score.toFixed(2)}`,
  ];
  return facts.filter(Boolean).join(" · ");
}

async function translate() {
  pending.abort();
  const { signal } = (pending = new AbortController());
  const text = ui.text.value;
  ui.copied.hidden = true;
  if (!text) return show(text);
  alignment = new Alignment(panes, text, { text: ui.translation.textContent });
  ui.translation.ariaBusy = true;
  await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
  try {
    const started = performance.now();
    const isAligned = text.length <= MAX_ALIGNED_LENGTH;
    const body = { ...readRequest(), alignment: isAligned, attention: isAligned };
    const reply = await call("translate", { body, key: ui.key.value.trim(), signal });
    show(text, reply.translations[0], describe(reply, performance.now() - started));
  } catch (error) {
    if (signal.aborted) return;
    show(text, {}, "", error.code === "unauthorized" ? "Enter a valid API key at the top of the page." : error.message);
  }
}

// Browsers give the clipboard only to secure pages, so elsewhere the text is shown and selected.
async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    ui.status.textContent = "Copied.";
  } catch {
    Object.assign(ui.copied, { textContent: text, hidden: false }).focus();
    getSelection().selectAllChildren(ui.copied);
  }
}

function offerLanguages(models) {
  const codes = (side) => [...new Set(models.flatMap((model) => model[side]))];
  const options = (list) => list.filter((code) => code !== "mul").map((code) => new Option(nameOf(code), code));
  const sources = codes("sources");
  ui.source.append(new Option("Detect", "auto"), ...options(sources));
  ui.target.append(...options(codes("targets")));
  if (sources.length === 1) ui.source.selectedIndex = ui.source.length - 1;
}

for (const name of ["text", "source", "target", "format", "beam", "alternatives", "glossary", "key"]) {
  ui[name].addEventListener("input", translate);
}
for (const [side, pane] of [["source", ui.text], ["target", ui.translation]]) {
  for (const event of ["pointermove", "pointerdown"]) {
    pane.addEventListener(event, (pointer) => alignment.point(side, alignment[side].under(pointer)));
  }
}
ui.text.addEventListener("keyup", () => {
  alignment.point("source", alignment.source.at([...ui.text.value.slice(0, ui.text.selectionStart)].length));
});
ui.translation.addEventListener("keydown", ({ key }) => {
  if (key === "ArrowRight" || key === "ArrowLeft") alignment.step(key === "ArrowRight" ? 1 : -1);
});
ui["copy-text"].addEventListener("click", () => copy(ui.translation.textContent));
ui["copy-curl"].addEventListener("click", () => copy(asCurl("translate", readRequest(), Boolean(ui.key.value))));

try {
  offerLanguages((await call("models")).models);
  translate();
} catch (error) {
  ui.error.textContent = error.message;
}
