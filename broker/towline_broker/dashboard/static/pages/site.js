// One site: its last error, its allocations, and what their history says.

import { here, link, withQuery } from "../address.js";
import { h } from "../dom.js";
import { watch } from "../feeds.js";
import { ago, duration, moment, number, sum } from "../format.js";
import { card, clipped, empty, figures, heading, meter, table } from "../parts/layout.js";
import { outputBox } from "../parts/output.js";
import { pilotsCard } from "../parts/pilot_table.js";
import { allocationCounts, siteBadge } from "../parts/site_states.js";

const MOST_JOBS = 100;

export function sitePage(session, name) {
  const fullName = here().query.owner ? `${here().query.owner}/${name}` : name;
  const site = watch(`sites/${encodeURIComponent(fullName)}`, { every: 5 });
  const ended = watch(withQuery("dashboard/allocations", { site: fullName }), {
    every: 15,
    version: site?.jobs.length,
  });
  if (!site) return null;
  return [
    heading(site.name, {
      above: [["Sites", link("sites")]],
      below: `${site.owner}'s ${site.kind} site: ${site.shapes.join("; ")}`,
    }),
    h(
      "section.card",
      { "aria-label": "Now" },
      figures(
        ["State", siteBadge(site.state), site.next_try_in && `next try in ${duration(site.next_try_in)}`],
        [
          "Allocations",
          `${number(sum(Object.values(site.allocations)))} of ${number(site.max_allocations)}`,
          allocationCounts(site),
        ],
        site.spent === null
          ? ["Pilots", number(site.pilots), "connected"]
          : ["Spent", number(site.spent), site.max_spend && `of ${number(site.max_spend)}`],
      ),
    ),
    site.last_error &&
      card("Last error", outputBox("Last error", site.last_error), {
        note: `\`towline site test ${site.name}\` tries each step, and says what to mend.`,
      }),
    estimatesCard(site),
    site.forecast && forecastCard(site),
    currentCard(site),
    endedCard(ended),
    pilotsCard(site.name, empty("None is connected.")),
  ];
}

function estimatesCard({ estimates, shapes }) {
  const facts = ({ words }) =>
    Object.entries({ "Queue wait": words.queue_wait, Staging: words.staging, Lifetime: words.lifetime }).map(
      ([name, said]) => h("p", h("strong", `${name}: `), said ?? h("span.quiet", "not known yet")),
    );
  const ofShape = (each) => h("div", shapes.length > 1 && h("p.quiet", each.shape), facts(each));
  return (
    estimates.length > 0 &&
    card("What to expect", estimates.map(ofShape), {
      note: "From its history. A pilot that left idle, at its wall time or at Towline's wish does not count as dead.",
    })
  );
}

function forecastCard({ forecast, name }) {
  if (forecast.trouble) {
    return card("Forecast", empty(`It ${forecast.trouble}. No work waits for cleaner power here.`), {
      note: `\`towline site show ${name}\` tells more.`,
    });
  }
  const isCleaner = forecast.least_carbon < forecast.carbon;
  return card(
    "Forecast",
    figures(
      ["Carbon now", number(forecast.carbon), "g/kWh"],
      ["Least to come", number(forecast.least_carbon), `g/kWh, ${isCleaner ? moment(forecast.least_at) : "now"}`],
      ["Holds until", moment(forecast.stale_at)],
    ),
  );
}

function currentCard({ jobs, name }) {
  const columns = [
    ["Job", (job) => job.job],
    ["State", (job) => siteBadge(job.state)],
    ["Shape", (job) => clipped(job.shape), "wide"],
    ["Age", (job) => duration(job.age), "number"],
    jobs.some((job) => job.reason) && ["Reason", (job) => clipped(job.reason), "wide minor"],
  ];
  const note =
    jobs.length > MOST_JOBS && `These are the first ${MOST_JOBS}. \`towline site show ${name}\` lists them all.`;
  const none = empty("None now. Towline asks for allocations when tasks are queued that fit a shape of this site.");
  return card("Allocations", jobs.length ? table(columns, jobs.slice(0, MOST_JOBS)) : none, { note });
}

function endedCard(ended) {
  const lived = ({ lifetime, walltime }) =>
    lifetime === null
      ? h("span.quiet", "no pilot came")
      : meter(lifetime / walltime, `${duration(lifetime)} of ${duration(walltime)}`);
  const columns = [
    ["Job", (each) => each.job],
    ["Ended", (each) => ago(each.ended), "minor"],
    ["Shape", (each) => clipped(each.shape), "wide minor"],
    ["Waited", (each) => duration(each.waited), "number"],
    ["Lifetime", lived],
    ["Died early", (each) => (each.died ? "yes" : "no"), "minor"],
    ["Ran tasks", (each) => (each.worked ? "yes" : "no"), "minor"],
  ];
  return (
    ended?.length > 0 &&
    card("Ended allocations", table(columns, ended), {
      note: "Each lifetime stands against the wall time that was asked for.",
    })
  );
}
