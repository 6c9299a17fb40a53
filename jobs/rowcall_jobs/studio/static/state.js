// The form's values. They outlive a reload, and a change of the file underneath.

const DRAFT = "draft";
const changes = new EventTarget();

export const state = { form: null, saved: null, file: null, help: {}, locks: [], kept: [] };

const holder = (name, form = state.form) =>
  name in form.job ? form.job : form.processors[state.form.current];

export const get = (name) => holder(name)[name];
export const asSaved = (name) => holder(name, state.saved)[name];
export const lockOf = (name) => state.locks[state.form.current][name];
export const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);
export const isDirty = () => !same(valuesOf(state.form), valuesOf(state.saved));
export const onChange = (listener) =>
  changes.addEventListener("change", (event) => listener(event.detail));

const valuesOf = (form) => [form.job, ...form.processors];

/** `implied` values are what the file already means, so they are no unsaved change. */
export function set(values, { implied = false } = {}) {
  const names = Object.keys(values).filter(
    (name) => !lockOf(name) && !same(get(name), values[name]),
  );
  for (const name of names) {
    holder(name)[name] = values[name];
    if (implied) holder(name, state.saved)[name] = values[name];
  }
  if (names.length) announce(names);
}

export function choose(processor) {
  state.form.current = processor;
  announce([]);
}

/** Takes the file as the server has read it, and lays what is typed but not saved over it. */
export function adopt({ form, file, help, locks, kept }) {
  const draft = JSON.parse(sessionStorage.getItem(DRAFT));
  Object.assign(state, { form, saved: structuredClone(form), file, help, locks, kept });
  if (draft?.path === file.path) {
    form.current = Math.min(draft.form.current, form.processors.length - 1);
    valuesOf(form).forEach((values, index) => {
      const [typed, before] = [draft.form, draft.saved].map((each) => valuesOf(each)[index] ?? {});
      const locked = locks[Math.max(index - 1, 0)];
      for (const name in typed) {
        if (!same(typed[name], before[name]) && !locked[name]) values[name] = typed[name];
      }
    });
  }
  announce([]);
}

/** The form stays as it is: the file now says the same, if more briefly. */
export function markSaved({ form, file, locks, kept }, sent) {
  state.form.revision = form.revision;
  Object.assign(state, { saved: sent, file, locks, kept });
  announce([]);
}

function announce(names) {
  const { form, saved, file } = state;
  sessionStorage.setItem(DRAFT, JSON.stringify({ form, saved, path: file.path }));
  changes.dispatchEvent(new CustomEvent("change", { detail: names }));
}
