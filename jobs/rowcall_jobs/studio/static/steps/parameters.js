// Step 4: generation parameters, limits and price.

import { byId, counted } from "../dom.js";
import { controlOf } from "../fields.js";
import { get, state } from "../state.js";
import { modelType, ready } from "./inputs.js";
import { stored } from "./model.js";

function draw() {
  const type = modelType();
  // A field that holds a value stays, so that the value can be removed.
  const showIf = (selector, applies) => {
    for (const field of document.querySelectorAll(selector)) {
      const name = field.dataset.field;
      field.hidden = !applies && !get(name);
      controlOf(name).placeholder = stored()[name]
        ? `${stored()[name]} (stored on the version)`
        : (field.dataset.placeholder ?? "");
    }
  };
  showIf("[data-generation]", type === "llm");
  showIf("[data-tokens]", type !== "ml");
  byId("generation").querySelector("h2").textContent = type === "llm" ? "Generation" : "Model";
  byId("generation").hidden = !byId("generation").querySelector(".field:not([hidden])");
}

export function enter() {
  draw();
  ready().then(draw);
}

export function summary() {
  const names = Object.keys(state.form.processors[0]).filter(
    (name) => /^(params|limits|price)\./.test(name) && get(name),
  );
  return [names.length ? counted(names.length, "setting") : "Defaults", names.length > 0];
}
