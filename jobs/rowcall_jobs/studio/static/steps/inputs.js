// Placeholders or features, each with its column. The server finds and matches them.

import { ask } from "../api.js";
import { byId, fill, h, offer, oncePer, option, progressed } from "../dom.js";
import { get, inView, perProcessor, set, state } from "../state.js";
import * as data from "./data.js";
import * as model from "./model.js";

// A pick outlives its placeholder, which vanishes for a moment while the prompt is edited.
const picks = perProcessor();
let found = { type: null, columns: [], inputs: [], saved: null };
let drawn = "";

export const inputs = () => found;
export const modelType = () => get("type") || found.type || "llm";

const DECIDING = ["model", "type", "endpoint.kind", "system", "prompt", "saved_prompt", "inputs"];
const match = oncePer(
  () => [inView(), data.sourceKey(), model.stored(), DECIDING.map(get)],
  async (isCurrent) => {
    const mine = (picks[state.form.current] ??= new Map());
    const isList = Array.isArray(get("inputs"));
    if (!isList) Object.entries(get("inputs")).forEach((pair) => mine.set(...pair));
    const reply = await ask("inputs", {}, { problems: "show" });
    if (!reply || !isCurrent()) return;
    found = reply;
    // While the registry is away, a prompt that is stored there may need the whole mapping.
    const isKnown =
      get("prompt") || get("saved_prompt") || !get("model") || "type" in model.stored();
    if (isKnown && found.inputs?.length && !isList) {
      const names = found.inputs.map((each) => each.name);
      set({ inputs: Object.fromEntries([...mine].filter(([name]) => names.includes(name))) });
    }
    draw();
    progressed();
  },
);

export async function ready() {
  await Promise.all([data.ready(), model.ready()]);
  // Matching may change the mapping, and typing may go on meanwhile.
  for (let done; done !== match();) await (done = match());
}

function pick(name, column) {
  const mine = picks[state.form.current];
  for (const each of found.inputs) if (each.picked) mine.set(each.name, each.picked);
  if (column && column !== name) mine.set(name, column);
  else mine.delete(name);
  set({ inputs: Object.fromEntries(mine) });
}

function picker(id, value, blank, onchange) {
  const select = h("select", { id, onchange: () => onchange(select.value) });
  offer(select, [option("", blank), found.columns.map((name) => option(name))], value);
  return select;
}

function named({ name, type, required, picked, column, example }, index) {
  const id = `input-${index}`;
  const label = h("code", {}, found.type === "ml" ? name : `{${name}}`);
  const missing = picked ? `The data has no column ${picked}.` : "No column has this name.";
  const note =
    column || (!required && !picked)
      ? h("p.help", {}, example && `First row: ${example}`)
      : h("p.error", {}, missing);
  const select = picker(
    id,
    column ?? picked ?? "",
    required ? "Choose a column…" : "Not sent",
    (value) => pick(name, value),
  );
  return h(
    "div.input",
    {},
    h("label", { htmlFor: id }, label, type && h("small", {}, type)),
    select,
    note,
  );
}

function inOrder() {
  const chosen = Array.isArray(get("inputs")) ? get("inputs") : [];
  const row = (column, index) => {
    const change = (value) => set({ inputs: chosen.toSpliced(index, 1, value).filter(Boolean) });
    const select = picker(`input-${index}`, column, column ? "Remove" : "Add a column…", change);
    return h("div.input", {}, h("label", { htmlFor: select.id }, `Column ${index + 1}`), select);
  };
  return [
    h(
      "p.help",
      {},
      "This model names no inputs. Give its columns in the order that it takes them.",
    ),
    [...chosen, ""].map(row),
  ];
}

function draw() {
  const now = JSON.stringify([found, get("inputs")]);
  if (now === drawn) return;
  drawn = now;
  const focused = byId("inputs").contains(document.activeElement) && document.activeElement.id;
  const none = h(
    "p.help",
    {},
    "None yet. Type a name in braces, such as {text}, and it appears here.",
  );
  byId("inputs-title").textContent =
    found.type === "ml" ? "Features" : found.inputs ? "Placeholders" : "Inputs";
  fill(
    byId("inputs"),
    found.inputs === null ? inOrder() : found.inputs.length ? found.inputs.map(named) : none,
  );
  if (focused) byId(focused)?.focus();
}
