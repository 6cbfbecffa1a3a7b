// Energy and CO2, each with how it is known. What is unknown is a dash, and never 0.

import { sum } from "../format.js";
import { card, figures } from "./layout.js";

const FIXES = {
  watts:
    "Energy is unknown where no meter can be read and no watts are stated. Give the site's shapes `watts` and " +
    "`gpu_watts`, or set `TOWLINE_WATTS` and `TOWLINE_GPU_WATTS` where a pilot has no site.",
  carbon:
    "CO₂ is unknown where the grid's is not. Give the site `carbon` or a current `forecast`, or set " +
    "`TOWLINE_CARBON` where a pilot has no site.",
};
const BASES = { measured: "measured", estimated: "estimated", mixed: "partly measured", unknown: "unknown" };

// `units` rise by a thousand each, and the second is that of `value`.
function amount(value, units, isShort) {
  if (value == null) return null;
  const step = Math.min(units.length - 1, Math.max(0, Math.floor(Math.log10(value) / 3) + 1));
  const scaled = (value / 1000 ** (step - 1)).toLocaleString("en", { maximumSignificantDigits: 3 });
  return `${isShort ? "> " : ""}${scaled} ${units[step]}`;
}

export function wattHours({ wh, lacks }) {
  return amount(wh, ["mWh", "Wh", "kWh", "MWh"], lacks.includes("watts"));
}

export function grams({ co2_grams: value, lacks }) {
  return amount(value, ["mg", "g", "kg", "t"], lacks.includes("watts") || lacks.includes("carbon"));
}

export function basis({ energy }) {
  return BASES[energy];
}

export function together(rows) {
  const total = (key) => (rows.some((row) => row[key] != null) ? sum(rows.map((row) => row[key])) : null);
  const known = [...new Set(rows.map((row) => row.energy))].filter((each) => each !== "unknown");
  return {
    ...Object.fromEntries(["wh", "idle_wh", "co2_grams", "cost"].map((key) => [key, total(key)])),
    energy: known.length > 1 ? "mixed" : (known[0] ?? "unknown"),
    lacks: [...new Set(rows.flatMap((row) => row.lacks))],
  };
}

// Nothing, until something has been used.
export function energyCard(used, scope) {
  const { wh, idle_wh: idle, cost, lacks } = used;
  if (wh === null && !lacks.length) return null;
  const price = cost?.toLocaleString("en", { maximumSignificantDigits: 3 });
  const isShort = lacks.includes("watts") || lacks.includes("price");
  const content = figures(
    ["Energy", wattHours(used), wh === null ? "unknown" : `${basis(used)}, ${scope}`],
    ["CO₂", grams(used), used.co2_grams === null ? "unknown" : "by the power at the time"],
    idle > 0 && ["Idle", wattHours({ wh: idle, lacks }), "of that energy"],
    cost !== null && ["Cost", `${isShort ? "> " : ""}${price}`, "of that energy"],
  );
  return card("Energy", content, { note: lacks.flatMap((name) => FIXES[name] ?? []).join(" ") || null });
}
