// The pieces that pages are made of.

import { varied } from "../address.js";
import { h } from "../dom.js";

// Our own words and the broker's advice, with `commands` set as such.
export function prose(text) {
  return text.split("`").map((piece, place) => (place % 2 ? h("code", piece) : piece));
}

export function heading(title, { above, below, beside } = {}) {
  return h(
    "div.heading",
    h(
      "div.titles",
      above &&
        h(
          "nav.above",
          { "aria-label": "Way back" },
          above.map(([name, href]) => h("a", { href }, name)),
        ),
      h("h1", { tabindex: -1 }, title),
      below && h("p.quiet", below),
    ),
    beside,
  );
}

export function card(title, content, { beside, note } = {}) {
  return h(
    "section.card",
    { "aria-label": title },
    h("div.card-top", h("h2", title), beside),
    content ?? h("p.loading", "Loading…"),
    note && h("p.note", prose(note)),
  );
}

// Each is a name, a value, and what follows the value.
export function figures(...each) {
  const figure = ([name, value, rest]) => h("div", h("dt", name), h("dd", value ?? "–", rest && h("small", rest)));
  return h(
    "dl.figures",
    each.map((one) => one && figure(one)),
  );
}

// Each step is a command, and what it does.
export function empty(text, ...steps) {
  return h(
    "div.empty",
    h("p", prose(text)),
    steps.length > 0 &&
      h(
        "dl.steps",
        steps.map(([command, effect]) => [h("dt", h("code", command)), h("dd", effect)]),
      ),
  );
}

// A column is a title, a function from a row to its cell, and any classes: number, wide or minor.
export function table(columns, rows) {
  const present = columns.filter(Boolean);
  const head = present.map(([title, , kind]) => h("th", { scope: "col", class: kind }, title));
  const cells = (row) => present.map(([, cell, kind]) => h("td", { class: kind }, cell(row) ?? h("span.none", "–")));
  return h(
    "div.scrolling",
    h(
      "table",
      h("thead", h("tr", head)),
      h(
        "tbody",
        rows.map((row) => h("tr", cells(row))),
      ),
    ),
  );
}

// Links that set one key of the query. `options` are pairs of a value and its name.
export function choice(label, key, options, current, alsoSet = {}) {
  const option = ([value, name]) =>
    h("a", { href: varied({ ...alsoSet, [key]: value }), "aria-current": value === current && "true" }, name);
  return h("nav.choice", { "aria-label": label }, options.map(option));
}

// Each is a name, and the changes to the query, or false where it leads nowhere.
export function pager(...steps) {
  const step = ([name, changes]) =>
    h("a.button", changes ? { href: varied(changes) } : { role: "link", "aria-disabled": "true" }, name);
  return steps.some(([, changes]) => changes) && h("nav.pager", { "aria-label": "Pages" }, steps.map(step));
}

export function clipped(text) {
  return text ? h("span.clipped", { title: text }, text) : null;
}

export function meter(share, label) {
  const bar = h("span", { "data-state": "running", style: { width: `${100 * Math.min(1, share || 0)}%` } });
  return h("span.metered", h("span.bar", { "aria-hidden": "true" }, bar), h("span", label));
}
