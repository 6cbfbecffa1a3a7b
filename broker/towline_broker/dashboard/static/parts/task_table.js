// A bundle's tasks, a page at a time. Pages go by index, so the last of a million is as near as the first.

import { chosen, link, varied, wholeNumber, withQuery } from "../address.js";
import { call } from "../api.js";
import { h } from "../dom.js";
import { watch } from "../feeds.js";
import { duration, since, size } from "../format.js";
import { commandLine } from "../text.js";
import { card, choice, clipped, empty, pager, table } from "./layout.js";
import { STATES, badge, present } from "./states.js";

const PAGE = 25;

export function tasksCard(bundle, pacing) {
  const state = chosen("state", [null, ...STATES.filter((each) => each !== "active")]);
  const first = wholeNumber("first") ?? 0;
  const page = watchPage(bundle.bundle, state, first, pacing);
  const offered = present({ ...bundle.states, [state]: 1 }).map((each) => [each, each]);
  const filter = choice("State", "state", [[null, "all"], ...offered], state, { first: null });
  const none = empty(`No task${state ? ` is ${state}` : "s"}${first ? ` from ${first} on` : ""}.`);
  const content = page && [
    page.tasks.length ? taskTable(bundle.bundle, page.tasks) : none,
    (first > 0 || page.next !== null) && h("div.card-end", jump(bundle), steps(bundle, state, first, page.next)),
  ];
  return card("Tasks", content, { beside: offered.length > 0 && filter });
}

function watchPage(number, state, first, pacing) {
  const route = (from) => withQuery(`dashboard/bundles/${number}/tasks`, { state, first: from });
  // The broker searches only so far at a time. What has been found empty is not searched at each poll again.
  async function load(earlier) {
    let from = earlier?.tasks.length && earlier.version === pacing.version ? earlier.from : first;
    for (;;) {
      const page = await call("GET", route(from));
      if (page.tasks.length || page.next === null) return { ...page, from, version: pacing.version };
      from = page.next;
    }
  }
  return watch(route(first), { ...pacing, load });
}

function taskTable(number, tasks) {
  return table(
    [
      ["Task", ({ index }) => h("a", { href: link(`bundles/${number}/${index}`) }, `${number}.${index}`)],
      tasks.some((task) => task.node) && ["Node", (task) => clipped(task.node), "wide"],
      ["State", (task) => badge(task.state)],
      ["Command", (task) => h("code.bare", clipped(commandLine(task.command))), "wide"],
      ["Site", (task) => task.site, "minor"],
      ["Attempts", (task) => task.attempts, "number minor"],
      ["Ran", (task) => (task.state === "running" ? since(task.since) : duration(task.runtime)), "number minor"],
      ["Memory", (task) => size(task.peak_memory), "number minor"],
      tasks.some((task) => task.reason) && ["Reason", (task) => clipped(task.reason), "wide minor"],
    ],
    tasks,
  );
}

function steps(bundle, state, first, next) {
  const last = Math.max(0, Math.ceil(bundle.count / PAGE) - 1) * PAGE;
  const ends = [
    ["First", first > 0 && { first: null }],
    ["Next", next !== null && { first: next }],
  ];
  if (state) return pager(...ends);
  const previous = ["Previous", first > 0 && { first: Math.max(0, Math.min(last, first - PAGE)) }];
  return pager(ends[0], previous, ends[1], ["Last", next !== null && { first: last }]);
}

function jump(bundle) {
  function onsubmit(event) {
    event.preventDefault();
    location.hash = varied({ first: event.target.elements.first.valueAsNumber });
  }
  const input = h("input", { name: "first", type: "number", min: 0, max: bundle.count - 1, required: true });
  return h("form.jump", { onsubmit }, h("label", "From task", input), h("button", "Go"));
}
