// Building the page. Children are appended as nodes or text, so nothing is ever read as markup.

export const byId = (id) => document.getElementById(id);

export function h(selector, properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  return fill(Object.assign(element, properties), children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export const option = (value, text = value) => h("option", { value }, text);
export const empty = (title, text) => h("div.empty", {}, h("b", {}, title), h("span", {}, text));
export const counted = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const pairs = (list) =>
  h(
    "dl",
    {},
    list.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );

export function tiles(list) {
  const tile = ({ name, text, note, tone = "" }) =>
    h("div.tile", {}, h("span", {}, name), h(`b.${tone}`, {}, text), h("span", {}, note));
  return h("div.tiles", {}, list.map(tile));
}

/** The options, and the chosen value too if they lack it, so that it is never lost. */
export function offer(select, options, value, other = value) {
  const chosen = fill(select, options);
  if (![...chosen.options].some((each) => each.value === value))
    chosen.prepend(option(value, other));
  chosen.value = value;
}

/** A button that waits for its action. It is not disabled meanwhile, which would drop the focus. */
export function onPress(id, action) {
  const button = byId(id);
  button.onclick = async () => {
    if (button.ariaBusy === "true") return;
    button.ariaBusy = "true";
    await Promise.resolve(action()).finally(() => (button.ariaBusy = "false"));
  };
}

let toastTimer;
export function toast(text) {
  byId("toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").textContent = ""), 6000);
}

/** Resolves to the typed text, or to true if there is no `input`; to null if it is cancelled. */
export function confirmed({ title, text, yes, input }) {
  const dialog = byId("dialog");
  const box = Object.assign(byId("dialog-input"), {
    hidden: input === undefined,
    value: input ?? "",
  });
  fill(byId("dialog-title"), title);
  fill(byId("dialog-text"), text);
  fill(byId("dialog-yes"), yes).onclick = () => dialog.close("yes");
  byId("dialog-no").onclick = () => dialog.close("");
  box.onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    dialog.close("yes");
  };
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue ? box.hidden || box.value.trim() : null);
  });
}

/** Tells the list of steps that something other than the form has changed. */
export const progressed = () => document.dispatchEvent(new Event("progressed"));

/**
 * Runs `action` once for each value of `key()`. It is given a test of whether it is still the
 * latest; the caller of one that is not waits for the latest.
 */
export function oncePer(key, action) {
  let last, promise;
  let turns = 0;
  return ({ again = false } = {}) => {
    const now = JSON.stringify(key());
    if (now === last && !again) return promise;
    last = now;
    const turn = ++turns;
    const isCurrent = () => turn === turns;
    return (promise = action(isCurrent).then(() => isCurrent() || promise));
  };
}
