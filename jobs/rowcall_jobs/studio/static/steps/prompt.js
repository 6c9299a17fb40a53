// Step 3: the prompt and its library, the inputs and the output.

import { ask } from "../api.js";
import {
  byId,
  confirmed,
  counted,
  fill,
  h,
  offer,
  oncePer,
  onPress,
  option,
  pairs,
  toast,
} from "../dom.js";
import { controlOf, fieldsOf } from "../fields.js";
import { asSaved, get, onChange, set, state } from "../state.js";
import { inputs, modelType, ready } from "./inputs.js";
import { stored } from "./model.js";

const TYPING_MS = 150;
const TEXTS = ["system", "prompt", "saved_prompt"];
const library = byId("library");
let entries = [];
let lastTyped = "prompt";
let untouched = "";
let timer;
let drawn = "";

const texts = () => JSON.stringify(TEXTS.map(get));
const chosen = () => entries.find((entry) => entry.uri === library.value);
const loadedNames = () =>
  Object.keys(state.form.processors[0]).filter(
    (name) => TEXTS.includes(name) || name.startsWith("returns"),
  );

const list = oncePer(
  () => get("registry"),
  async (isCurrent) => {
    const reply = await ask("prompts", {}, { problems: "show" });
    if (!isCurrent()) return;
    entries = reply?.prompts ?? [];
    const group = (label, some) =>
      some.length > 0 &&
      h(
        "optgroup",
        { label },
        some.map(({ uri, name, version }) =>
          option(uri, version ? `${name} (version ${version})` : name),
        ),
      );
    const saved = group(
      "Saved in MLflow",
      entries.filter((each) => each.version),
    );
    const away =
      reply?.fault &&
      h("option", { disabled: true }, "Saved prompts: the registry does not answer");
    const kept = chosen()?.uri ?? "";
    offer(
      library,
      [
        option("", "Choose…"),
        saved,
        away,
        group(
          "Samples",
          entries.filter((each) => !each.version),
        ),
      ],
      kept,
    );
    drawButtons();
  },
);

function drawButtons() {
  byId("prompt-load").disabled = !chosen();
  byId("prompt-delete").disabled = !chosen()?.version;
  byId("prompt-save").disabled = !get("prompt").trim();
}

function mayReplace(yes) {
  const isOwn =
    (get("system") || get("prompt")) &&
    texts() !== untouched &&
    texts() !== JSON.stringify(TEXTS.map(asSaved));
  return (
    !isOwn ||
    confirmed({ title: "Replace your prompt?", text: "What you typed is not saved anywhere.", yes })
  );
}

async function load() {
  const reply = await ask("load-prompt", { name: library.value });
  if (!reply || !(await mayReplace("Load"))) return;
  const params = Object.keys(reply.fields).filter(
    (name) => name.startsWith("params.") && reply.fields[name],
  );
  set(Object.fromEntries([...loadedNames(), ...params].map((name) => [name, reply.fields[name]])));
  untouched = texts();
  toast(reply.description);
}

async function save() {
  const text =
    "It goes in MLflow's prompt registry, with the output type and the parameters. A name that exists gets a new version.";
  const name = await confirmed({
    title: "Name this prompt",
    text,
    yes: "Save",
    input: chosen()?.version ? chosen().name : "",
  });
  const saved = name && (await ask("save-prompt", { name }));
  if (!saved) return;
  untouched = texts();
  await list({ again: true });
  library.value = saved.uri;
  drawButtons();
  toast(`Saved ${saved.name}, version ${saved.version}.`);
}

async function remove() {
  const { uri, name, version } = chosen();
  const title = `Delete ${name}, version ${version}?`;
  if (
    !(await confirmed({
      title,
      text: "A job that names this version will no longer run.",
      yes: "Delete",
    }))
  )
    return;
  if (!(await ask("delete-prompt", { name: uri }))) return;
  await list({ again: true });
  library.focus();
  toast(`Deleted ${name}, version ${version}.`);
}

async function reset() {
  if (await mayReplace("Reset"))
    set(Object.fromEntries([...loadedNames(), "inputs"].map((name) => [name, asSaved(name)])));
}

function insert(column) {
  const box = controlOf(lastTyped);
  box.setRangeText(`{${column}}`, box.selectionStart, box.selectionEnd, "end");
  box.focus();
  set({ [lastTyped]: box.value });
}

function drawNamed(messages) {
  const last = (role) => messages.findLast((each) => each.role === role)?.content ?? "";
  const onclick = () => set({ saved_prompt: "", system: last("system"), prompt: last("user") });
  const copy = h(
    "button.small",
    { onclick },
    messages.length > 2 ? "Edit its system and last user message" : "Edit a copy",
  );
  const heading = h("h2", {}, h("code", {}, get("saved_prompt")), h("span.spacer"), copy);
  fill(
    byId("named"),
    h(
      "div.stack",
      {},
      heading,
      pairs(messages.map(({ role, content }) => [role, h("pre", {}, content)])),
    ),
  );
}

function draw() {
  const { columns, saved } = inputs();
  const isMl = modelType() === "ml";
  byId("prompt").dataset.title = isMl ? "Features" : "Prompt";
  byId("prompt-title").textContent = isMl ? "Match the features" : "Write the prompt";
  byId("prompt-lead").textContent = isMl
    ? "Each input of the model's signature takes one column."
    : "It is filled in and sent once for each row.";
  byId("writing").hidden = isMl;
  byId("prompt-columns").classList.toggle("features", isMl);
  byId("named").hidden = !get("saved_prompt");
  byId("own").hidden = Boolean(get("saved_prompt"));
  fieldsOf("returns")[0].querySelector("option[value='']").textContent =
    modelType() === "llm" ? "Text" : "The model's own";
  controlOf("system").placeholder = stored().system || "You label product reviews.";
  controlOf("prompt").placeholder =
    stored().prompt || stored().saved_prompt || "Is this review positive or negative? {review}";
  drawButtons();
  const now = JSON.stringify([columns, saved, get("saved_prompt")]);
  if (now === drawn) return;
  drawn = now;
  drawNamed(saved ?? []);
  const chip = (column) => h("button", { onclick: () => insert(column) }, column);
  fill(
    byId("insert"),
    columns.length > 0 && h("span.help", {}, "Insert:"),
    columns.slice(0, 40).map(chip),
  );
}

export function enter() {
  draw();
  ready();
  list();
}

export function summary() {
  draw();
  const found = inputs().inputs;
  const count = found?.length || Object.keys(get("inputs")).length;
  const isMatched = count > 0 && (found ?? []).every((each) => each.column || !each.required);
  return [
    count ? `${counted(count, "input")} → ${get("output") || "output"}` : "What to ask",
    isMatched,
  ];
}

onChange(() => {
  clearTimeout(timer);
  if (!byId("prompt").hidden) timer = setTimeout(ready, TYPING_MS);
});
for (const name of ["system", "prompt"]) controlOf(name).onfocus = () => (lastTyped = name);
library.onchange = drawButtons;
onPress("prompt-load", load);
onPress("prompt-save", save);
onPress("prompt-delete", remove);
onPress("prompt-reset", reset);
