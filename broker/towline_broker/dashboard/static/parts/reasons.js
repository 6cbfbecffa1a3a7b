// Why tasks wait, are held or failed: one entry for each cause.

import { link } from "../address.js";
import { h } from "../dom.js";
import { counted, number } from "../format.js";
import { prose } from "./layout.js";
import { outputBox, watchKeptOutput } from "./output.js";
import { badge } from "./states.js";

const TROUBLES = ["failed", "held", "cancelled"];
const STATES = { storage: "running", cut_off: "running", releasing: "held", after: "waiting" };
const LAST_LINES = 6;
const MOST_QUOTED = 3;

// With `quotes`, the first few failures show how their example's output ended, read anew when `version` changes.
export function reasonList(reasons, bundle, { quotes = false, counts = true, version }) {
  const failures = reasons.filter(({ kind, task }) => kind === "failed" && task !== null);
  const quoted = quotes ? failures.slice(0, MOST_QUOTED) : [];
  const entry = (reason, place) => {
    const state = TROUBLES.includes(reason.kind) ? reason.kind : (STATES[reason.kind] ?? "queued");
    const isRepeated = reasons.slice(place + 1).some(({ fix }) => fix === reason.fix);
    const count = reason.noun ? counted(reason.count, reason.noun) : number(reason.count);
    const example =
      reason.task !== null && h("a", { href: link(`bundles/${bundle}/${reason.task}`) }, `${bundle}.${reason.task}`);
    return h(
      "li",
      badge(reason.kind === "note" ? "note" : counts ? `${count} ${state}` : state, state),
      h(
        "div",
        h(
          "p.cause",
          reason.message,
          example && h("span.quiet", reason.count > 1 ? " · such as " : " · task ", example),
        ),
        reason.details.map((line) => h("p.quiet", line)),
        quoted.includes(reason) && lastWords(bundle, reason.task, version),
        reason.fix && !isRepeated ? h("p.quiet", prose(reason.fix)) : null,
      ),
    );
  };
  return h("ul.reasons", reasons.map(entry));
}

function lastWords(bundle, index, version) {
  const [stdout, stderr] = watchKeptOutput(bundle, index, version) ?? [];
  const text = stderr?.text.trimEnd() || stdout?.text.trimEnd();
  return text
    ? outputBox(`Last output of task ${bundle}.${index}`, text.split("\n").slice(-LAST_LINES).join("\n"))
    : null;
}
