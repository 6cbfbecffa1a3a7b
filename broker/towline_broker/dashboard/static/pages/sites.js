// The sites, and all connected pilots.

import { link } from "../address.js";
import { h } from "../dom.js";
import { watch } from "../feeds.js";
import { card, clipped, empty, heading, table } from "../parts/layout.js";
import { pilotsCard } from "../parts/pilot_table.js";
import { allocationCounts, siteBadge } from "../parts/site_states.js";

export function sitesPage(session) {
  const sites = watch("sites", { every: 5 });
  const noSite = empty(
    "No site has been added. A site is a cluster or a cloud, where Towline asks for nodes as tasks need them.",
    ["towline site init", "drafts a site file from a cluster's own queues"],
    session.admin
      ? ["towline site add SITE.toml", "adds it"]
      : ["towline site agent SITE.toml", "drives it, where your login works"],
  );
  const noPilot = empty("No pilot is connected. Sites start them when tasks are queued.", [
    "towline pilot",
    "joins a machine by hand",
  ]);
  return [
    heading("Sites and pilots", { below: "Where tasks can run" }),
    card("Sites", sites && (sites.length ? siteTable(sites) : noSite)),
    pilotsCard(undefined, noPilot),
  ];
}

function siteTable(sites) {
  return table(
    [
      ["Site", (site) => h("a", { href: link(`sites/${site.name}`, { owner: site.owner }) }, site.name)],
      ["State", (site) => siteBadge(site.state)],
      ["Kind", (site) => site.kind, "minor"],
      ["Owner", (site) => site.owner, "minor"],
      ["Allocations", allocationCounts, "minor"],
      ["Pilots", (site) => site.pilots, "number minor"],
      ["Last error", (site) => clipped(site.last_error), "wide"],
    ],
    sites,
  );
}
