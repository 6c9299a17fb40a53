// Errors, each beside the field that caused it. One that has no field goes in the top banner.

import { byId, h } from "./dom.js";
import { choose, get, onChange, state } from "./state.js";

const CONTROLS = "input, select, textarea";
// A change to one of these may be the cure for an error at another.
const RELATED = [
  /^returns/,
  /^source\./,
  /^sink\./,
  /^(endpoint\.|model$|type$)/,
  /^(system|prompt|inputs)$/,
];
let serial = 0;

const notify = (name, detail) => document.dispatchEvent(new CustomEvent(name, { detail }));

function placeOf(field) {
  const names = [
    field === "returns" && `returns.${get("returns")}`,
    field,
    field.replace(".path", ".table"),
  ];
  const places = names.flatMap((name) => [...document.querySelectorAll(`[data-errors="${name}"]`)]);
  return places.find((place) => place.closest("[hidden]")?.tagName !== "DIV");
}

export function showProblems(problems, origin, { reveal = true, conflict = false } = {}) {
  const other = problems.find((each) => Number.isInteger(each.processor))?.processor;
  if (reveal && other !== undefined && other !== state.form.current) choose(other);
  const homeless = [];
  let first;
  for (const { field, message, processor } of problems) {
    const place =
      field && (processor ?? state.form.current) === state.form.current && placeOf(field);
    if (!place) {
      homeless.push(field && !message.startsWith(field) ? `${field}: ${message}` : message);
      continue;
    }
    remove(place.querySelectorAll(":scope > .error"));
    const note = h("p.error", { id: `error-${serial++}`, role: "alert" }, message);
    Object.assign(note.dataset, { origin, field });
    place.append(note);
    place.closest("details")?.setAttribute("open", "");
    const control = place.querySelector(CONTROLS);
    control?.setAttribute("aria-invalid", "true");
    control?.setAttribute("aria-errormessage", note.id);
    first ??= place;
  }
  if (homeless.length) {
    Object.assign(byId("alert"), { hidden: false }).dataset.origin = origin;
    byId("alert-text").textContent = homeless.join("\n");
    byId("rebase").hidden = !conflict;
  }
  if (reveal && first) {
    notify("reveal", first.closest("section").id);
    first.querySelector(CONTROLS)?.focus();
    first.scrollIntoView({ block: "nearest" });
  }
  notify("problems");
}

/** Those that came from one action, or else all. */
export function clearProblems(origin) {
  remove(
    document.querySelectorAll(origin ? `.error[data-origin="${origin}"]` : ".error[data-origin]"),
  );
  if (!origin || byId("alert").dataset.origin === origin) byId("alert").hidden = true;
}

function remove(notes) {
  for (const note of notes) {
    note.parentElement.querySelector(CONTROLS)?.removeAttribute("aria-invalid");
    note.remove();
  }
  if (notes.length) notify("problems");
}

onChange((names) => {
  const notes = [...document.querySelectorAll(".error[data-field]")];
  const concerns = (name, field) =>
    name === field || RELATED.some((group) => group.test(name) && group.test(field));
  remove(notes.filter((note) => names.some((name) => concerns(name, note.dataset.field))));
});
byId("dismiss").onclick = () => (byId("alert").hidden = true);
