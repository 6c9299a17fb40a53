// The form's values. They outlive a reload, and a change of the file underneath.

const DRAFT = "draft";
const changes = new EventTarget();

// An added processor starts on the same model as the one that was in view.
const INHERITED = /^(model|registry|type|endpoint\..*)$/;
const lists = [];

// `saved.processors`, `locks` and `kept` go by a processor's place in the file: its origin.
export const state = { form: null, saved: null, file: null, help: {}, locks: [], kept: [] };

const origin = () => Math.max(state.form.origins[state.form.current], -1);
const holder = (name) =>
  name in state.form.job ? state.form.job : state.form.processors[state.form.current];
const savedHolder = (name) =>
  name in state.form.job ? state.saved.job : (state.saved.processors[origin()] ?? { ...state.blank });

export const get = (name) => holder(name)[name];
export const asSaved = (name) => savedHolder(name)[name];
export const lockOf = (name) => state.locks.at(origin())[name];
export const keptSettings = () => state.kept.at(origin());
/** Changes whenever another processor comes into view. */
export const inView = () => [state.form.current, state.form.processors.length];
export const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);
export const isDirty = () => !same(valuesOf(state.form), valuesOf(state.saved));
export const onChange = (listener) =>
  changes.addEventListener("change", (event) => listener(event.detail));

const valuesOf = (form) => [form.job, form.processors, form.origins];

/** `implied` values are what the file already means, so they are no unsaved change. */
export function set(values, { implied = false } = {}) {
  const names = Object.keys(values).filter(
    (name) => !lockOf(name) && !same(get(name), values[name]),
  );
  for (const name of names) {
    holder(name)[name] = values[name];
    if (implied) savedHolder(name)[name] = values[name];
  }
  if (names.length) announce(names);
}

export function choose(processor) {
  state.form.current = processor;
  announce([]);
}

/** A list with a place for each processor. It closes up when one is removed. */
export function perProcessor() {
  lists.push([]);
  return lists.at(-1);
}

export function addProcessor() {
  const { processors, origins } = state.form;
  const added = structuredClone(state.blank);
  for (const name in added) {
    if (INHERITED.test(name) && !lockOf(name) && !get(name).includes("${")) added[name] = get(name);
  }
  let number = processors.length + 1;
  while (processors.some((each) => each.output === `output${number}`)) number++;
  processors.push({ ...added, output: `output${number}` });
  origins.push(-Date.now());
  choose(processors.length - 1);
}

export function removeProcessor() {
  const { processors, origins, current } = state.form;
  for (const list of [processors, origins, ...lists]) list.splice(current, 1);
  choose(Math.max(current - 1, 0));
}

/** Takes the file as the server has read it, and lays what is typed but not saved over it. */
export function adopt({ form, ...about }) {
  const draft = JSON.parse(sessionStorage.getItem(DRAFT));
  Object.assign(state, about, { form, saved: structuredClone(form) });
  if (draft?.path === about.file.path) layOver(form, draft.form, draft.saved);
  announce([]);
}

function layOver(form, typed, before) {
  const withChanges = (values, mine = {}, old, locked) => {
    for (const name in mine) {
      if (!same(mine[name], old[name]) && !locked[name]) values[name] = mine[name];
    }
    return values;
  };
  const mine = (at) => typed.processors[typed.origins.indexOf(at)];
  // If the file has another processor in that place by now, it stays.
  const isRemoved = (at) => !mine(at) && before.processors[at]?.output === form.processors[at].output;
  const origins = [
    ...form.origins.filter((at) => !isRemoved(at)),
    ...typed.origins.filter((at) => at < 0),
  ];
  withChanges(form.job, typed.job, before.job, state.locks[0]);
  if (origins.length) form.origins = origins;
  form.processors = form.origins.map((at) =>
    at < 0
      ? mine(at)
      : withChanges(form.processors[at], mine(at), before.processors[at], state.locks[at]),
  );
  form.current = Math.min(typed.current, form.processors.length - 1);
}

/** The form stays as it is: the file now says the same, if more briefly. */
export function markSaved({ form, file, locks, kept }, sent) {
  const origins = state.form.origins.map((at) =>
    sent.origins.includes(at) ? sent.origins.indexOf(at) : at,
  );
  Object.assign(state.form, { revision: form.revision, origins });
  Object.assign(state, { saved: { ...sent, origins: form.origins }, file, locks, kept });
  announce([]);
}

function announce(names) {
  const { form, saved, file } = state;
  sessionStorage.setItem(DRAFT, JSON.stringify({ form, saved, path: file.path }));
  changes.dispatchEvent(new CustomEvent("change", { detail: names }));
}
