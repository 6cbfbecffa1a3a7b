// Who used how much, and how users stand for fair share.

import { chosen, link } from "../address.js";
import { h } from "../dom.js";
import { watch } from "../feeds.js";
import { number, sum } from "../format.js";
import { basis, energyCard, grams, together, wattHours } from "../parts/energy.js";
import { card, choice, clipped, empty, figures, heading, meter, table } from "../parts/layout.js";

const SPANS = [
  ["7", "7 days"],
  ["1", "24 hours"],
  ["30", "30 days"],
  ["365", "a year"],
];
const MOST_ROWS = 50;

export function usagePage(session) {
  const groupings = session.admin ? ["user", "group", "site", "bundle"] : ["bundle", "site"];
  const [days, by] = [
    chosen(
      "days",
      SPANS.map(([value]) => value),
    ),
    chosen("by", groupings),
  ];
  const rows = watch(`usage/report?by=${by}&since=-${days * 86400}`, { every: 60 });
  const shares = watch("usage", { every: 30 });
  const spans = choice(
    "Span",
    "days",
    SPANS.toSorted(([one], [other]) => one - other),
    days,
  );
  const command = `towline usage --since ${days}d --by ${by} --csv`;
  const none = empty("Nothing was used in this time. Use is counted as tasks run.", [
    "towline run sweep.sub",
    "runs a submit file",
  ]);
  return [
    heading("Usage", { below: session.admin ? "Everyone's" : "Yours", beside: spans }),
    rows?.length > 0 && h("section.card", { "aria-label": "Totals" }, totals(rows)),
    rows && energyCard(together(rows), "with idle time"),
    card("Use", rows && (rows.length ? useTable(rows, by) : none), {
      beside: choice(
        "Group by",
        "by",
        groupings.map((each) => [each, `by ${each}`]),
        by,
      ),
      note:
        rows?.length > 0 &&
        `${rows.length > MOST_ROWS ? `These are the ${MOST_ROWS} largest. ` : ""}\`${command}\` gives it all.`,
    }),
    card("Fair share", shares && shareTable(shares), {
      note: "Among those who wait, cores go in proportion to weight, and against recent use, which halves each day.",
    }),
  ];
}

function hours(seconds) {
  return number(seconds / 3600);
}

function totals(rows) {
  const total = (key) => sum(rows.map((row) => row[key]));
  return figures(
    ["Core hours", hours(total("core_seconds")), `in ${number(total("attempts"))} attempts`],
    ["GPU hours", hours(total("gpu_seconds")), "as requested"],
    ["Cut short", hours(total("evicted_core_seconds") + total("lost_core_seconds")), "core hours, evicted or lost"],
    ["Idle", hours(total("idle_core_seconds")), "core hours, held but unused"],
  );
}

function useTable(rows, by) {
  const largest = rows.toSorted((one, other) => other.core_seconds - one.core_seconds).slice(0, MOST_ROWS);
  const bundle = (row) =>
    row.bundle
      ? h(
          "a.named",
          { href: link(`bundles/${row.bundle}`) },
          h("span.quiet", row.bundle),
          " ",
          clipped(row.name) ?? "unnamed",
        )
      : h("span.quiet", `idle time of ${row.user}`);
  return table(
    [
      [by[0].toUpperCase() + by.slice(1), by === "bundle" ? bundle : (row) => clipped(row[by]), "wide"],
      ["Core hours", (row) => meter(row.core_seconds / largest[0].core_seconds, hours(row.core_seconds))],
      ["CPU hours", (row) => hours(row.cpu_seconds), "number minor"],
      ["GPU hours", (row) => hours(row.gpu_seconds), "number minor"],
      ["Idle core hours", (row) => hours(row.idle_core_seconds), "number minor"],
      ["Energy", wattHours, "number"],
      ["CO₂", grams, "number minor"],
      ["Known as", basis, "minor"],
      ["Attempts", (row) => number(row.attempts), "number minor"],
    ],
    largest,
  );
}

function shareTable(shares) {
  const largest = shares.toSorted((one, other) => other.recent_cores - one.recent_cores).slice(0, MOST_ROWS);
  return table(
    [
      ["User", (share) => clipped(share.user), "wide"],
      ["Recent cores", (share) => meter(share.recent_cores / largest[0].recent_cores, number(share.recent_cores))],
      ["Group", (share) => share.group, "minor"],
      ["Weight", (share) => number(share.weight), "number"],
      ["Running", (share) => number(share.running), "number minor"],
      ["Queued", (share) => number(share.queued), "number minor"],
    ],
    largest,
  );
}
