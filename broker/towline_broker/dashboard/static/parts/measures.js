// Run time and memory of a bundle's latest tasks, against what they asked for.

import { h } from "../dom.js";
import { watch } from "../feeds.js";
import { counted, duration, size } from "../format.js";
import { histogram } from "./charts.js";
import { card, empty } from "./layout.js";

// Advice reads every attempt of the bundle.
const MOST_ADVISED = 100_000;

export function measureCards(bundle) {
  const { pace } = bundle;
  return pace.runtimes.length > 0 && h("div.pair", runtimeCard(pace), memoryCard(pace, watchAdvice(bundle)));
}

function watchAdvice({ bundle, count, states, open }) {
  const isDue = states.done === count && count <= MOST_ADVISED && !open;
  return (isDue && watch(`bundles/${bundle}/advice`, { every: Infinity })) || [];
}

function runtimeCard({ runtimes, max_runtime: limit, expected_runtime: expected }) {
  const asked = [expected && { name: "expected", value: expected }, limit && { name: "limit", value: limit }].filter(
    Boolean,
  );
  const marks = asked.map(({ name, value }) => ({ name: `${name} ${duration(value)}`, value }));
  const note = `${spread(runtimes, duration)}${marks.map(({ name }) => `; ${name}`).join("")}.`;
  return card("Run time", histogram({ values: runtimes, format: duration, mark: marks[0], summary: note }), { note });
}

function memoryCard({ memory, requested_memory: request }, advice) {
  const advised = advice.map(({ message, line }) => ` Its tasks ${message}: try \`${line}\`.`).join("");
  if (!memory.length)
    return card("Peak memory", empty("These tasks ended too soon, or too small, to be measured."), {
      note: advised || null,
    });
  const percent = (100 * Math.max(...memory)) / request;
  const against = request
    ? `, which is ${percent < 1 ? "under 1" : Math.ceil(percent)}% of the ${size(request)} requested`
    : "; no memory was requested";
  const note = `${spread(memory, size)}${against}.${advised}`;
  const mark = request && { name: `requested ${size(request)}`, value: request };
  return card("Peak memory", histogram({ values: memory, format: size, mark, summary: note }), { note });
}

function spread(values, format) {
  const sorted = values.toSorted((one, other) => one - other);
  const [median, most] = [sorted[sorted.length >> 1], sorted.at(-1)].map(format);
  return `Latest ${counted(values.length, "task")}: median ${median}, at most ${most}`;
}
