// Bundles, each with its progress.

import { link } from "../address.js";
import { h } from "../dom.js";
import { ago, number } from "../format.js";
import { clipped, empty, table } from "./layout.js";
import { inWords, stateBar } from "./states.js";

export function bundleTable(bundles, session) {
  if (!bundles.length) {
    return empty(
      "Nothing has been submitted yet. Bundles appear here as soon as they are.",
      ["towline run sweep.sub", "runs an HTCondor submit file, or a DAG"],
      ["towline each 'gzip {}' ::: *.txt", "runs a command for each item"],
    );
  }
  const name = ({ bundle, name }) =>
    h("a.named", { href: link(`bundles/${bundle}`) }, h("span.quiet", bundle), " ", clipped(name) ?? "unnamed");
  const progress = ({ states, nodes, paused }) => {
    const words = nodes ? `${inWords(nodes)} (nodes)` : inWords(states) || "no tasks yet";
    return h("div.progress", stateBar(nodes ?? states), h("small", words, paused && " (paused)"));
  };
  return table(
    [
      ["Bundle", name, "wide"],
      session.admin && ["Owner", (bundle) => bundle.owner, "minor"],
      ["Submitted", (bundle) => ago(bundle.submitted), "minor"],
      ["Tasks", (bundle) => number(bundle.count), "number minor"],
      ["Progress", progress, "wide"],
    ],
    bundles,
  );
}
