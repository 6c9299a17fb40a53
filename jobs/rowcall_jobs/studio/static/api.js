// Requests to the studio's server. Each carries the whole form.

import { clearProblems, showProblems } from "./problems.js";
import { state } from "./state.js";

const POLL_MS = 250;
const GONE = "The studio does not answer. Was it stopped? What you typed is still on this page.";
const latest = new Map();

async function post(action, details) {
  try {
    const response = await fetch(new URL(`../api/${action}`, import.meta.url), {
      method: "POST",
      headers: { "content-type": "application/json" },
      body: JSON.stringify({ form: state.form, ...details }),
    });
    return { ok: response.ok, conflict: response.status === 409, body: await response.json() };
  } catch {
    return { ok: false, body: { problems: [{ field: null, message: GONE }] } };
  }
}

/**
 * The reply; or null if it failed, or if a later request of the same `lane` has overtaken it.
 * `problems` is "reveal" to go to the field at fault, "show" to only mark it, or "ignore".
 */
export async function ask(action, details = {}, { problems = "reveal", lane = action } = {}) {
  const turn = Symbol();
  latest.set(lane, turn);
  const { ok, conflict, body } = await post(action, details);
  if (latest.get(lane) !== turn) return null;
  clearProblems(action);
  if (ok) return body;
  if (problems !== "ignore")
    showProblems(body.problems, action, { reveal: problems === "reveal", conflict });
  return null;
}

/** Shows each status until one is not busy, and returns that one. */
export async function follow(action, status, show) {
  while (status) {
    show(status);
    if (!["running", "forecasting"].includes(status.state)) break;
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    status = await ask(action, { form: null });
  }
  return status;
}
