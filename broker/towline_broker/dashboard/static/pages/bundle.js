// One bundle: how far it is, why it is no further, and its tasks.

import { here, link, varied } from "../address.js";
import { h } from "../dom.js";
import { watch } from "../feeds.js";
import { ago, counted, duration, moment, now, number, rate, sum } from "../format.js";
import { actionButtons } from "../parts/actions.js";
import { energyCard } from "../parts/energy.js";
import { graph } from "../parts/graph.js";
import { card, figures, heading, prose } from "../parts/layout.js";
import { measureCards } from "../parts/measures.js";
import { reasonList } from "../parts/reasons.js";
import { STATES, countOf, legend, present, stateBar } from "../parts/states.js";
import { tasksCard } from "../parts/task_table.js";

// Grouping by cause reads every such task, and the broker does nothing else meanwhile.
const MOST_GROUPED_UNASKED = 20_000;

export function bundlePage(session, id) {
  const bundle = watch(`dashboard/bundles/${id}`, { every: 2 });
  if (!bundle) return null;
  const nodes = bundle.graph?.of === "nodes" ? bundle.graph.boxes : null;
  // One that is at rest changes only with its counts, so its other views wait for those.
  const pacing = bundle.active
    ? { every: 3, version: present(bundle.states).join() }
    : { every: 30, version: JSON.stringify(bundle.states) };
  const states = { ...bundle.states, paused: Number(bundle.paused) };
  return [
    heading(bundle.name ?? `Bundle ${bundle.bundle}`, {
      above: [["Bundles", link("bundles")]],
      below: `Bundle ${bundle.bundle}, submitted by ${bundle.owner} at ${moment(bundle.submitted)}`,
      beside: actionButtons({ bundle: bundle.bundle, states, canRetry: !nodes && !bundle.purged }),
    }),
    progressCard(bundle, nodes),
    whyCard(bundle, nodes, pacing),
    bundle.graph && graphCard(bundle),
    measureCards(bundle),
    energyCard(bundle.usage, "of ended attempts"),
    tasksCard(bundle, pacing),
  ];
}

// A DAG goes by its nodes, since it may succeed although some of its tasks failed.
function progressCard(bundle, nodes) {
  const ofNodes = (state) => [state, sum(nodes.map((box) => box.states[state]))];
  const [noun, counts] = nodes ? ["node", Object.fromEntries(STATES.map(ofNodes))] : ["task", bundle.states];
  const notes = [
    deadline(bundle),
    bundle.unfetched && !bundle.active && !bundle.open && `Its outputs await \`towline fetch ${bundle.bundle}\`.`,
    bundle.purged && "Its files and logs have been purged.",
  ];
  return h(
    "section.card",
    { "aria-label": "Progress" },
    figures(
      [
        "Done",
        number(counts.done ?? 0),
        `of ${counted(countOf(counts, ...STATES), noun)}${bundle.open && !nodes ? " so far" : ""}`,
      ],
      ...(bundle.active ? underWay(bundle) : atRest(bundle, counts, noun)),
    ),
    h("div.whole", stateBar(counts), legend(counts)),
    notes.map((note) => note && h("p.note", prose(note))),
  );
}

function deadline({ finish_by: due, at_risk: isAtRisk }) {
  const standing = due < now() ? ", which has passed" : isAtRisk ? ", which is at risk" : "";
  return due && `Its \`finish_by\` is ${moment(due)}${standing}.`;
}

function underWay(bundle) {
  const [ended, unit] = rate(bundle.pace.rate ?? 0);
  return [
    ["Running", number(bundle.states.running ?? 0), bundle.states.running === 1 ? "task" : "tasks"],
    bundle.pace.rate ? ["Recent rate", ended, `tasks ${unit}`] : ["Recent rate", null],
    timeLeft(bundle),
  ];
}

function atRest({ open, paused, states, pace }, counts, noun) {
  const isOver = !open && !countOf(states, "waiting", "queued", "held");
  const verdict = counts.failed ? "Failed" : counts.cancelled || counts.waiting ? "Cancelled" : "Done";
  return [
    ["Failed", number(counts.failed ?? 0), counts.failed === 1 ? noun : `${noun}s`],
    pace.last_ended ? ["Last task ended", ago(pace.last_ended), moment(pace.last_ended)] : ["Last task ended", null],
    ["State", isOver ? verdict : paused ? "Paused" : states.held ? "Held" : "Stalled"],
  ];
}

function timeLeft({ open, finish }) {
  const name = "Time left (estimate)";
  if (open) return [name, null, "more tasks may come"];
  if (!finish) return [name, null, "too little is known"];
  const left = finish - now();
  if (left < 1) return [name, null, "due about now"];
  const step = [3600, 600, 60, 5].find((each) => left >= 3 * each) ?? 1; // no finer than an estimate deserves
  return [name, `about ${duration(step * Math.round(left / step))}`, `until ${moment(finish)}`];
}

function whyCard(bundle, nodes, pacing) {
  const troubled = countOf(bundle.states, "failed", "held", "cancelled");
  const ofNodes = (nodes ?? []).filter((box) => box.states.failed).map((box) => nodeFailure(box, bundle.bundle));
  const isCostly = troubled > MOST_GROUPED_UNASKED;
  if (isCostly && !here().query.why) {
    const ask = h("a.button", { href: varied({ why: "all" }) }, "Group them by cause");
    return card("Why", h("p.quiet", `${counted(troubled, "task")} failed, are held or were cancelled.`), {
      beside: ask,
    });
  }
  const isOwed = troubled || bundle.states.queued || bundle.states.waiting || bundle.states.running;
  const ofTasks = isOwed
    ? watch(`bundles/${bundle.bundle}/why`, { ...pacing, every: isCostly ? Infinity : pacing.every })
    : [];
  const reasons = [
    ...ofNodes,
    ...(ofTasks ?? []).filter(({ kind }) => !nodes || !["failed", "cancelled"].includes(kind)),
  ];
  const options = { quotes: !bundle.purged, version: pacing.version };
  return reasons.length > 0 && card("Why", reasonList(reasons, bundle.bundle, options));
}

function nodeFailure({ title, states, trouble, task }, number) {
  const fix = `Where the DAG was submitted, \`towline retry ${number}\` goes on after what succeeded.`;
  return {
    kind: "failed",
    noun: "node",
    count: states.failed,
    message: `${title}: ${trouble}`,
    details: [],
    task,
    fix,
  };
}

function graphCard({ bundle, graph: { of, boxes, is_cut: isCut } }) {
  const note =
    of === "nodes"
      ? `As its driver last reported. Alike nodes may share a box; \`towline graph --all ${bundle}\` lists each.`
      : `Each bundle waits for those on its left.${isCut ? ` These are the nearest ${boxes.length}.` : ""}`;
  return boxes.length > 0 && card("Graph", graph(boxes, bundle), { note });
}
