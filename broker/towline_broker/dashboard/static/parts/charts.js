// Columns over time, and histograms. They are boxes rather than pictures, so their text stays legible at any width.

import { h } from "../dom.js";
import { counted, number, sum } from "../format.js";

const BINS = 24;
// A limit that is further out than this would squeeze all values into one column.
const FURTHEST_MARK = 6;

// `series` each have a name and values. `label` names a column by its place.
export function stackedColumns({ series, label, unit, summary }) {
  const totals = series[0].values.map((_, place) => sum(series.map(({ values }) => values[place])));
  const top = roundTop(Math.max(...totals));
  const column = (_, place) => {
    const lines = series
      .filter(({ values }) => values[place] > 0)
      .map(({ name, values }) => `${name}: ${number(values[place])} ${unit}`);
    const pieces = series.map(({ values }, colour) =>
      h("span", { "data-colour": colour, style: { height: `${(100 * values[place]) / top}%` } }),
    );
    return h("div.column", { title: [label(place), ...lines].join("\n") }, pieces);
  };
  const ends = [0, Math.floor(totals.length / 2), totals.length - 1].map(label);
  return chart(`${summary}, at most ${number(Math.max(...totals))} ${unit}`, top, totals.map(column), ends);
}

export function seriesLegend(series) {
  return h(
    "p.legend",
    series.map(({ name }, colour) => h("span.badge", { "data-colour": colour }, name)),
  );
}

// `mark` is a name and a value, such as a request.
export function histogram({ values, format, mark, summary }) {
  const most = Math.max(...values);
  const isMarked = Boolean(mark) && mark.value <= FURTHEST_MARK * most;
  const end = 1.2 * Math.max(most, isMarked ? mark.value : 0) || 1;
  const bins = Array(BINS).fill(0);
  for (const value of values) bins[Math.max(0, Math.floor((BINS * value) / end))] += 1;
  const top = roundTop(Math.max(2, ...bins));
  const column = (count, place) => {
    const title = `${format((place * end) / BINS)} to ${format(((place + 1) * end) / BINS)}: ${counted(count, "task")}`;
    return h("div.column", { title }, h("span", { "data-colour": 0, style: { height: `${(100 * count) / top}%` } }));
  };
  const side = isMarked && mark.value < end / 2 ? "right" : "left";
  const line =
    isMarked &&
    h("div.mark", { "data-side": side, style: { left: `${(100 * mark.value) / end}%` } }, h("span", mark.name));
  return chart(summary, top, [line, bins.map(column)], [0, end / 2, end].map(format));
}

function chart(summary, top, columns, ends) {
  return h(
    "div.chart",
    { role: "img", "aria-label": summary },
    h(
      "div.scale",
      [top, top / 2, 0].map((value) => h("span", number(value))),
    ),
    h("div.plot", columns),
    h(
      "div.ends",
      ends.map((text) => h("span", text)),
    ),
  );
}

// So that it and its half are both round.
function roundTop(value) {
  const decade = 10 ** Math.floor(Math.log10(Math.max(value, 0.02)));
  return decade * [1, 2, 4, 6, 8, 10].find((step) => step * decade >= Math.max(value, 0.02));
}
