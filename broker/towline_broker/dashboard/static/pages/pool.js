// The pool: what runs now, each site's use over time, and the latest bundles.

import { chosen, link } from "../address.js";
import { h } from "../dom.js";
import { watch } from "../feeds.js";
import { counted, moment, number, rate, sum } from "../format.js";
import { bundleTable } from "../parts/bundle_table.js";
import { seriesLegend, stackedColumns } from "../parts/charts.js";
import { card, choice, empty, figures, heading, prose } from "../parts/layout.js";
import { inWords } from "../parts/states.js";

const SPANS = [
  ["6h", "6 hours"],
  ["24h", "24 hours"],
  ["30d", "30 days"],
];
const MOST_SERIES = 6;
const LATEST_BUNDLES = 6;
const NO_PILOT =
  "Tasks are queued, and no pilot is connected. `towline pilot` joins a machine, and each bundle's page says more.";

export function poolPage(session) {
  const span = chosen(
    "span",
    SPANS.map(([value]) => value),
  );
  const pool = watch("dashboard/pool", { every: 2 });
  const timeline = watch(`dashboard/timeline?span=${span}`, {
    every: 15,
    version: pool && Boolean(pool.states.running),
  });
  const bundles = watch(`bundles?limit=${LATEST_BUNDLES}`);
  const all = bundles?.length > 0 && h("a", { href: link("bundles") }, "All bundles");
  return [
    heading("Pool", { below: session.admin ? "Everyone's work" : "Your work, and the pilots that may run it" }),
    pool &&
      h(
        "section.card",
        { "aria-label": "Now" },
        standing(pool),
        pool.states.queued > 0 && !pool.pilots && h("p.note", prose(NO_PILOT)),
      ),
    bundles?.length !== 0 && overTime(timeline, span),
    card("Latest bundles", bundles && bundleTable(bundles, session), { beside: all }),
  ];
}

function standing({ states, sites, pilots, rate: perSecond }) {
  const [busy, cpus] = ["busy_cpus", "cpus"].map((key) => sum(sites.map((site) => site[key])));
  const [ended, unit] = rate(perSecond);
  return figures(
    [
      "Cores in use",
      number(busy),
      pilots ? `of ${number(cpus)}, on ${counted(pilots, "pilot")}` : "no pilot is connected",
    ],
    ["Running", number(states.running ?? 0), states.running === 1 ? "task" : "tasks"],
    [
      "Queued",
      number(states.queued ?? 0),
      states.held || states.waiting ? `and ${inWords({ held: states.held, waiting: states.waiting })}` : "tasks",
    ],
    ["Throughput", ended, `tasks ${unit}, lately`],
  );
}

function overTime(timeline, span) {
  const spans = choice("Span", "span", SPANS, span);
  if (!timeline?.sites.length)
    return card("Cores in use", timeline && empty("Nothing ran in this time."), { beside: spans });
  const { start, period } = timeline;
  const isDaily = period === 86400;
  const day = (time) =>
    new Date(time * 1000).toLocaleDateString([], { month: "short", day: "numeric", timeZone: "UTC" });
  const label = (place) => (isDaily ? day : moment)(start + place * period);
  const each = isDaily ? "each day (UTC)" : "each quarter hour";
  const [cores, attempts] = ["cores", "attempts"].map((key) => seriesOf(timeline.sites, key));
  const chart = (series, unit, summary) => [stackedColumns({ series, label, unit, summary }), seriesLegend(series)];
  return h(
    "div.pair",
    card("Cores in use", chart(cores, "cores", "Cores in use by site"), {
      beside: spans,
      note: `The mean of ${each}, by site.`,
    }),
    card("Throughput", chart(attempts, "tasks", "Tasks started by site"), {
      note: `Tasks that started in ${each}, by site.`,
    }),
  );
}

// The sites that were used least share one colour.
function seriesOf(sites, key) {
  const byUse = sites.toSorted((one, other) => sum(other.cores) - sum(one.cores));
  const rest = sites.length > MOST_SERIES ? byUse.slice(MOST_SERIES - 1) : [];
  const series = sites.filter((site) => !rest.includes(site)).map((site) => ({ name: site.site, values: site[key] }));
  const others = rest[0]?.[key].map((_, place) => sum(rest.map((site) => site[key][place])));
  return others ? [...series, { name: counted(rest.length, "other site"), values: others }] : series;
}
