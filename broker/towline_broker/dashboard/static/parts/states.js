// Tasks' states: one as a badge, and many as a bar or in words.

import { h } from "../dom.js";
import { number, sum } from "../format.js";

export const STATES = ["done", "failed", "cancelled", "held", "active", "running", "queued", "waiting"];

export function present(counts) {
  return STATES.filter((state) => counts[state]);
}

export function countOf(counts, ...states) {
  return sum(states.map((state) => counts[state]));
}

// `like` is the task state whose colour it takes.
export function badge(text, like = text) {
  return h("span.badge", { "data-state": like }, text);
}

export function inWords(counts) {
  return present(counts)
    .map((state) => `${number(counts[state])} ${state}`)
    .join(", ");
}

export function stateBar(counts) {
  const piece = (state) => h("span", { "data-state": state, "data-key": state, style: { "flex-grow": counts[state] } });
  return h("span.bar", { role: "img", "aria-label": inWords(counts) || "no tasks" }, present(counts).map(piece));
}

export function legend(counts) {
  return h(
    "p.legend",
    present(counts).map((state) => badge(`${number(counts[state])} ${state}`, state)),
  );
}
