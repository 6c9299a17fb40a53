// Opens the job, and moves between the steps.

import { ask } from "./api.js";
import { byId, confirmed, fill, h, offer, onPress, option, toast } from "./dom.js";
import { clearProblems } from "./problems.js";
import { addProcessor, adopt, choose, isDirty, onChange, removeProcessor, state } from "./state.js";
import * as data from "./steps/data.js";
import * as finish from "./steps/finish.js";
import * as inputs from "./steps/inputs.js";
import * as model from "./steps/model.js";
import * as parameters from "./steps/parameters.js";
import * as prompt from "./steps/prompt.js";
import * as validate from "./steps/validate.js";

// Each step has `enter()`, and `summary()`, which gives its line in the list and whether it is done.
const steps = Object.entries({ data, model, prompt, parameters, validate, finish }).map(
  ([id, step]) => {
    const button = h("button", { onclick: () => go(id) });
    return { id, button, section: byId(id), ...step };
  },
);
let current = 0;

function go(id, { focus = true } = {}) {
  current = Math.max(
    0,
    steps.findIndex((step) => step.id === id),
  );
  steps.forEach((step, index) => (step.section.hidden = index !== current));
  history.replaceState(null, "", `#${steps[current].id}`);
  byId("page").scrollTop = 0;
  toast("");
  if (focus) steps[current].section.querySelector("h1").focus();
  drawFrame();
  steps[current].enter();
}

function drawFrame() {
  if (!state.form) return;
  steps.forEach(({ button, section, summary }, index) => {
    const [text, isDone] = summary();
    const isFaulty = Boolean(section.querySelector(".error[data-origin]"));
    const mark = isFaulty ? "!" : isDone && index !== current ? "✓" : index + 1;
    // The parts stay, since a click that starts on a part which is replaced is lost.
    if (!button.firstChild)
      fill(button, h("span.number", { ariaHidden: "true" }), h("span"), h("small"));
    [mark, section.dataset.title, isFaulty ? "Needs a change" : text].forEach(
      (part, at) => (button.children[at].textContent = part),
    );
    button.className = isFaulty ? "faulty" : isDone ? "done" : "";
    button.ariaCurrent = index === current ? "step" : null;
  });
  const following = steps[current + 1];
  byId("done").hidden = Boolean(following);
  byId("back").disabled = current === 0;
  Object.assign(byId("next"), {
    hidden: !following,
    textContent: `Next: ${following?.section.dataset.title}`,
  });
  Object.assign(byId("file-name"), { textContent: state.file.name, title: state.file.path });
  byId("file-state").textContent = !state.file.exists
    ? "Not saved yet"
    : isDirty()
      ? "Unsaved changes"
      : "Saved";
  const { processors } = state.form;
  const choices = processors.map((each, index) =>
    option(String(index), `${index + 1}. ${each.output || "output"}`),
  );
  byId("processors").hidden = processors.length < 2;
  // A validation under way knows its processor by its place.
  byId("remove").disabled = !byId("validating").hidden;
  offer(byId("processor"), choices, String(state.form.current));
}

function switchProcessor(change, step = steps[current].id) {
  clearProblems();
  change();
  inputs.ready();
  go(step, { focus: document.activeElement !== byId("processor") });
}

async function open() {
  const opened = await ask("open", { form: null });
  if (!opened) return;
  adopt(opened);
  clearProblems();
  document.title = `${opened.file.name} · rowcall studio`;
  go(location.hash.slice(1), { focus: false });
  // The rows come first: MLflow takes seconds to load.
  await data.ready();
  await inputs.ready();
}

fill(
  byId("steps"),
  steps.map(({ button }) => h("li", {}, button)),
);
byId("back").onclick = () => go(steps[current - 1].id);
byId("next").onclick = () => go(steps[current + 1].id);
byId("processor").onchange = (event) => switchProcessor(() => choose(Number(event.target.value)));
byId("add").onclick = () => switchProcessor(addProcessor, "model");
onPress("remove", async () => {
  const title = `Remove processor ${byId("processor").selectedOptions[0].text}?`;
  const text = "It leaves the job file, with all its settings, when you press Done.";
  if (await confirmed({ title, text, yes: "Remove" })) switchProcessor(removeProcessor);
});
onPress("rebase", open);
onChange(drawFrame);
document.addEventListener("problems", drawFrame);
document.addEventListener("progressed", drawFrame);
document.addEventListener("reveal", ({ detail }) => detail === steps[current].id || go(detail));
document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey) || byId("dialog").open) return;
  event.preventDefault();
  go("validate");
  byId("start").click();
});
addEventListener("beforeunload", (event) => state.form && isDirty() && event.preventDefault());
await open();
