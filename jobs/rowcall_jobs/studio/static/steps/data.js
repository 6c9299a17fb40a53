// Step 1: the source and its rows.

import { ask } from "../api.js";
import { byId, counted, fill, h, oncePer, onPress, progressed } from "../dom.js";
import { controlOf } from "../fields.js";
import { get, set, state } from "../state.js";
import { SourceTable } from "../table.js";

const table = new SourceTable(byId("source-rows"));
let suggestedSink = "";

const place = () => get(`source.${get("source.kind")}`);
export const sourceKey = () =>
  Object.entries(state.form.job).filter(([name]) => name.startsWith("source."));
export const rowCount = () => table.count;

export const ready = oncePer(sourceKey, async (isCurrent) => {
  const isKept = state.kept[0].includes("source.format");
  if (!place() && !isKept)
    return table.clear("No data yet", "Name a file or a table above, and its rows appear here.");
  table.clear(
    "Reading the rows…",
    get("source.kind") === "table" ? "Spark takes a moment to start." : "",
  );
  if (!(await table.load()))
    return isCurrent() && table.clear("No rows to show", "The message above says why.");
  fill(byId("files"));
  suggestSink();
  progressed();
  if (table.count === null) count(isCurrent);
});

async function count(isCurrent) {
  const reply = await ask("count", {}, { problems: "show" });
  if (reply && isCurrent() && table.page) table.setCount(reply.count);
  progressed();
}

function suggestSink() {
  const isOpen =
    get("sink.path") === suggestedSink &&
    !get("sink.table") &&
    !state.kept[0].includes("sink.format");
  if (!isOpen) return;
  const [, stem, ending = "parquet"] = place().match(
    /([^/\\]*?)(?:\.(csv|tsv|xlsx|jsonl|parquet))?(?:\.(?:gz|bz2|zst))?[/\\]*$/i,
  );
  suggestedSink = `${stem.replace(/[*?[\]${}]/g, "") || "rows"}-answers.${ending}`;
  set({ "sink.path": suggestedSink });
}

async function offerFiles() {
  const { files = [] } = (await ask("files", {}, { problems: "ignore" })) ?? {};
  const pick = (path) => {
    set({ "source.kind": "path", "source.path": path });
    byId("load").focus();
    ready();
  };
  const chip = ({ path, size }) =>
    h("button", { onclick: () => pick(path) }, path, h("small", {}, size));
  if (!table.page && files.length)
    fill(byId("files"), h("span.help", {}, "Found nearby:"), files.map(chip));
}

export async function enter() {
  byId("filtered").hidden = !state.kept[0].includes("source.where");
  await ready();
  if (!table.page) offerFiles();
}

export function summary() {
  const name = place().split(/[/\\]/).filter(Boolean).at(-1);
  const rows = table.count === null ? "" : `${counted(table.count, "row")} · `;
  return [name ? rows + name : "A file or a table", Boolean(table.page)];
}

onPress("load", () => ready({ again: true }));
for (const name of ["path", "table", "options.delimiter", "options.encoding", "options.sheet"]) {
  controlOf(`source.${name}`).onchange = () => ready();
}
