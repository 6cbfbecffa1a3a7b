// The connected pilots.

import { withQuery } from "../address.js";
import { watch } from "../feeds.js";
import { duration, size } from "../format.js";
import { card, clipped, meter, table } from "./layout.js";

const MOST = 100;

// Of one site, or with no `site` of all. `ifNone` stands in for an empty table.
export function pilotsCard(site, ifNone) {
  const pilots = watch(withQuery("pilots", { site, limit: MOST + 1 }), { every: 5 });
  const columns = [
    ["Host", (pilot) => clipped(pilot.host), "wide"],
    !site && ["Site", (pilot) => pilot.site],
    ["Cores in use", (pilot) => meter(pilot.busy_cpus / pilot.cpus, `${pilot.busy_cpus} of ${pilot.cpus}`)],
    ["Memory", (pilot) => size(pilot.memory), "number minor"],
    pilots?.some((pilot) => pilot.gpus) && ["GPUs", (pilot) => pilot.gpus, "number minor"],
    ["Time left", (pilot) => duration(pilot.time_left) ?? "no limit", "number minor"],
    ["Heard", (pilot) => `${duration(Math.round(pilot.silent_for))} ago`, "number minor"],
    pilots?.some((pilot) => pilot.resting) && ["Takes no task as", (pilot) => clipped(pilot.resting), "wide"],
  ];
  const note = pilots?.length > MOST && `These are the first ${MOST}. \`towline pilots\` lists them all.`;
  return card("Pilots", pilots && (pilots.length ? table(columns, pilots.slice(0, MOST)) : ifNone), { note });
}
