// Boxes in columns from left to right, each after its parents.

import { link } from "../address.js";
import { h, svg } from "../dom.js";
import { number } from "../format.js";
import { STATES, countOf, inWords, present, stateBar } from "./states.js";

const [WIDTH, HEIGHT, ACROSS, DOWN] = [176, 66, 44, 12];

// Parents come before their children in `boxes`.
export function graph(boxes, bundle) {
  const columns = arranged(boxes);
  const height = Math.max(...columns.map((column) => column.length)) * (HEIGHT + DOWN) - DOWN;
  const width = columns.length * (WIDTH + ACROSS) - ACROSS;
  const places = [];
  columns.forEach((column, step) => {
    // Centred, unless that would put a short column out of sight.
    const top = Math.min(height - (column.length * (HEIGHT + DOWN) - DOWN), 4 * (HEIGHT + DOWN)) / 2;
    column.forEach((each, row) => (places[each] = { x: step * (WIDTH + ACROSS), y: top + row * (HEIGHT + DOWN) }));
  });
  const edges = boxes.flatMap((box, each) => parents(box, each).map((parent) => edge(places[parent], places[each])));
  return h(
    "div.scrolling.tall",
    { tabindex: 0, role: "group", "aria-label": "The graph's boxes" },
    h(
      "div.graph",
      { style: { width: `${width}px`, height: `${height}px` } },
      svg("svg", { width, height, "aria-hidden": "true" }, edges),
      boxes.map((box, each) =>
        drawn(
          box,
          places[each],
          bundle,
          parents(box, each).map((parent) => title(boxes[parent])),
        ),
      ),
    ),
  );
}

function parents(box, place) {
  return box.after.filter((parent) => parent < place);
}

function arranged(boxes) {
  const steps = [];
  const columns = [];
  boxes.forEach((box, each) => {
    steps[each] = Math.max(-1, ...parents(box, each).map((parent) => steps[parent])) + 1;
    (columns[steps[each]] ??= []).push(each);
  });
  return columns;
}

function edge(from, to) {
  const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x, to.y + HEIGHT / 2];
  const middle = (x1 + x2) / 2;
  // One that skips a column dips, so that it shows between the boxes there.
  const dip = x2 - x1 > ACROSS && y1 === y2 ? HEIGHT * 0.85 : 0;
  const [near, far] = dip ? [x1 + ACROSS / 4, x2 - ACROSS / 4] : [middle, middle];
  return svg("path", { d: `M${x1} ${y1}C${near} ${y1 + dip} ${far} ${y2 + dip} ${x2} ${y2}` });
}

function title(box) {
  return box.bundle ? `${box.bundle} · ${box.title ?? "bundle"}` : box.title;
}

function standing(states) {
  const [only = "no tasks", other] = present(states);
  if (other) return `${number(states.done ?? 0)} of ${number(countOf(states, ...STATES))} done`;
  return states[only] > 1 ? inWords(states) : only;
}

function drawn(box, { x, y }, bundle, after) {
  const href = box.bundle ? link(`bundles/${box.bundle}`) : box.task !== null && link(`bundles/${bundle}/${box.task}`);
  const attributes = {
    href,
    title: [title(box), inWords(box.states), after.length && `after ${after.join(", ")}`, box.trouble]
      .filter(Boolean)
      .join("\n"),
    "aria-current": box.bundle === bundle && "page",
    style: { left: `${x}px`, top: `${y}px`, width: `${WIDTH}px`, height: `${HEIGHT}px` },
  };
  return h("a.box", attributes, h("strong", title(box)), h("small", standing(box.states)), stateBar(box.states));
}
