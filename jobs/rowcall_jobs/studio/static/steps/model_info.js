// What is stored on a model version, and its signature.

import { byId, empty, fill, h, pairs } from "../dom.js";
import { labelOf } from "../fields.js";

const TYPES = { llm: "LLM", ml: "ML", embedding: "Embedding" };
const LABELS = { "endpoint.url": "URL", saved_prompt: "Saved prompt" };

function typeOf(part) {
  const tensor = part["tensor-spec"];
  const type = tensor ? `${tensor.dtype} [${tensor.shape.join(", ")}]` : part.type;
  return part.required === false ? `${type}, optional` : type;
}

function signature({ inputs, outputs, params }) {
  const listed = (title, parts) =>
    parts?.length > 0 && [
      h("h3", {}, title),
      pairs(parts.map((part) => [part.name ?? "(unnamed)", h("code", {}, typeOf(part))])),
    ];
  return [
    listed("Signature: inputs", inputs),
    listed("Signature: outputs", outputs),
    listed("Signature: parameters", params),
  ];
}

export function drawInfo(info, isLoading) {
  if (!info) {
    const waiting = "The details that are stored on a version, and its signature, appear here.";
    return fill(
      byId("info"),
      isLoading ? empty("Asking the registry…", "") : empty("No model info yet", waiting),
    );
  }
  const details = Object.entries(info.fields)
    .filter(
      ([name, value]) =>
        value && name !== "inputs" && !(name === "returns" && info.fields[`returns.${value}`]),
    )
    .map(([name, value]) => [
      LABELS[name] ?? labelOf(name),
      name === "type" ? TYPES[value] : value,
    ]);
  if (info.serves) details.push(["Serves", info.serves]);
  const aliases = info.aliases.map((alias) => h("span.badge", {}, `@${alias}`));
  fill(
    byId("info"),
    h("h2", {}, info.name, h("span.badge.plain", {}, `Version ${info.version}`), aliases),
    info.description && h("p.help", {}, info.description),
    h("h3", {}, "Stored details"),
    details.length
      ? pairs(details)
      : h("p.help", {}, "None yet. Say where it is served, then store that on this version."),
    info.signature
      ? signature(info.signature)
      : [h("h3", {}, "Signature"), h("p.help", {}, "This version has none.")],
  );
}
