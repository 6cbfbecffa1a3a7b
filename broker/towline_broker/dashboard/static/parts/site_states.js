// The states of sites and of allocations, in the colours of tasks'.

import { badge } from "./states.js";

const LIKE = {
  active: "done",
  running: "running",
  failing: "failed",
  unreachable: "failed",
  disabled: "failed",
  paused: "held",
  held: "held",
  draining: "held",
};

export function siteBadge(state) {
  return badge(state, LIKE[state] ?? "queued");
}

export function allocationCounts({ allocations }) {
  return (
    Object.entries(allocations)
      .map(([state, count]) => `${count} ${state}`)
      .join(", ") || null
  );
}
