// One task: what it runs, what it printed, its attempts, and its history.

import { link } from "../address.js";
import { h } from "../dom.js";
import { watch } from "../feeds.js";
import { counted, duration, moment, since, size } from "../format.js";
import { actionButtons } from "../parts/actions.js";
import { energyCard, wattHours } from "../parts/energy.js";
import { card, clipped, empty, figures, heading, prose, table } from "../parts/layout.js";
import { outputBox, watchKeptOutput, watchLiveOutput } from "../parts/output.js";
import { reasonList } from "../parts/reasons.js";
import { badge } from "../parts/states.js";
import { commandLine } from "../text.js";

// For each cause of an event: its words, and the state whose colour it takes.
const EVENTS = {
  submitted: ["Submitted", "queued"],
  started: ["Started", "running"],
  succeeded: ["Done", "done"],
  failed: ["Failed", "failed"],
  repeated: ["Queued again", "held"],
  interrupted: ["Interrupted", "held"],
  held: ["Held", "held"],
  released: ["Released", "queued"],
  cancelled: ["Cancelled", "cancelled"],
  retried: ["Retried", "queued"],
};

export function taskPage(session, number, index) {
  const story = watch(`dashboard/bundles/${number}/tasks/${index}`, { every: 2 });
  if (!story) return null;
  const { task, bundle } = story;
  const canRetry = !bundle.is_dag && !bundle.purged;
  return [
    heading(`Task ${number}.${index}`, {
      above: [
        ["Bundles", link("bundles")],
        [bundle.name ?? `Bundle ${number}`, link(`bundles/${number}`)],
      ],
      below: task.node && `Of node ${task.node}`,
      beside: actionButtons({ bundle: number, index, states: { [task.state]: 1 }, canRetry }),
    }),
    standingCard(story),
    whyCard(number, task),
    outputCard(number, story),
    attemptsCard(story),
    energyCard(story.usage, "of ended attempts"),
    historyCard(story),
  ];
}

function standingCard({ task, request }) {
  const asked = [counted(request.cpus, "core"), request.gpus && counted(request.gpus, "GPU")]
    .filter(Boolean)
    .join(" and ");
  return h(
    "section.card",
    { "aria-label": "Now" },
    figures(
      ["State", badge(task.state), task.since && `since ${moment(task.since, { seconds: true })}`],
      ["Run time", task.state === "running" ? since(task.since) : duration(task.runtime), `with ${asked}`],
      [
        "Peak memory",
        size(task.peak_memory),
        request.memory ? `of ${size(request.memory)} requested` : "none was requested",
      ],
      ["Site", task.site, task.host],
    ),
    outputBox("Command", commandLine(task.command)),
  );
}

function whyCard(number, { index, state, since: version }) {
  const reasons =
    !["done", "running"].includes(state) && watch(`bundles/${number}/why?index=${index}`, { every: 5, version });
  // The broker's advice on such a state names the whole bundle, and the buttons are at hand.
  const ofOne = (reason) => ({
    ...reason,
    task: null,
    fix: ["failed", "cancelled"].includes(reason.kind) ? null : reason.fix,
  });
  return reasons?.length > 0 && card("Why", reasonList(reasons.map(ofOne), number, { counts: false }));
}

function outputCard(number, { task, bundle, attempts }) {
  const isLive = task.state === "running";
  const reported = attempts.findLast((attempt) => attempt.runtime !== null);
  if (bundle.purged) return card("Output", empty("The logs of this bundle have been purged."));
  if (!isLive && !reported) return card("Output", empty("What this task prints appears here while it runs."));
  const streams = isLive
    ? watchLiveOutput(number, task.index, task.attempts)
    : watchKeptOutput(number, task.index, reported.number);
  const shown = (name, { text, isCut, trouble }) =>
    h(
      "div.stream",
      h("h3", name),
      text ? outputBox(name, text) : h("p.quiet", trouble ?? (isLive ? "Nothing yet." : "Nothing.")),
      isCut && h("p.note", prose(`This is its end. \`towline logs ${number}.${task.index}\` shows all that is kept.`)),
    );
  const content = streams && [shown("Standard output", streams[0]), shown("Standard error", streams[1])];
  return card("Output", content, {
    beside: isLive ? badge("live", "running") : h("span.quiet", `of attempt ${reported.number}`),
  });
}

function attemptsCard({ attempts, duplicates, checkpoint }) {
  const hosts = (attempt) =>
    attempt.places.map(({ site, host, job_id: job }) => `${host} at ${site}${job ? `, job ${job}` : ""}`);
  const columns = [
    ["No.", (attempt) => attempt.number],
    ["Started", (attempt) => moment(attempt.started, { seconds: true }), "minor"],
    ["Outcome", outcome],
    ["Where", (attempt) => clipped(hosts(attempt).join("; ")), "wide"],
    ["Ran", (attempt) => (attempt.outcome ? duration(attempt.runtime) : since(attempt.started)), "number"],
    ["CPU", (attempt) => duration(attempt.cpu_time), "number minor"],
    ["Memory", (attempt) => size(attempt.peak_memory), "number minor"],
    attempts.some(({ wh }) => wh !== null) && ["Energy", wattHours, "number minor"],
    attempts.some((attempt) => attempt.gpu_clock || attempt.clock_refusal) && ["GPU clock", gpuClock],
  ];
  const saved =
    checkpoint &&
    `Checkpoint ${checkpoint.number}, of ${size(checkpoint.size)}, was saved at ${moment(checkpoint.saved)}.`;
  const copied = ({ of, host, state, reason }) => `Attempt ${of} was duplicated on ${host} (${state}): ${reason}.`;
  const note = saved || duplicates.map(copied).join(" ") || null;
  return card("Attempts", attempts.length ? table(columns, attempts) : empty("It has not started yet."), { note });
}

function gpuClock({ gpu_clock: clock, clock_refusal: refusal }) {
  const held = clock ? `${clock} MHz` : "full";
  return clipped(refusal ? `${held}${clock ? " on some nodes only" : ""}: ${refusal}` : held);
}

function outcome({ outcome, exit_code: code, signal }) {
  if (outcome !== "exited") return outcome ?? "running";
  return signal ? `signal ${signal}` : `exit code ${code}`;
}

function historyCard({ events, bundle }) {
  const entry = ({ time, cause, attempt, reason }) =>
    h(
      "li",
      h("time.quiet", moment(time, { seconds: true })),
      h(
        "div",
        badge(...EVENTS[cause]),
        h("span.quiet", cause === "started" ? ` · attempt ${attempt}` : reason && ` · ${reason}`),
      ),
    );
  return card("History", h("ol.history", [{ time: bundle.submitted, cause: "submitted" }, ...events].map(entry)));
}
