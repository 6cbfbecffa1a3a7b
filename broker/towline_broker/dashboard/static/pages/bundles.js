// All bundles, newest first.

import { wholeNumber, withQuery } from "../address.js";
import { h } from "../dom.js";
import { watch } from "../feeds.js";
import { bundleTable } from "../parts/bundle_table.js";
import { card, empty, heading, pager } from "../parts/layout.js";

const PAGE = 25;

export function bundlesPage(session) {
  const before = wholeNumber("before");
  const bundles = watch(withQuery("bundles", { before, limit: PAGE + 1 }));
  const isOlder = before !== undefined;
  const steps =
    bundles &&
    pager(
      ["Newest", isOlder && { before: null }],
      ["Older", bundles.length > PAGE && { before: bundles[PAGE - 1].bundle }],
    );
  const content = bundles && [
    isOlder && !bundles.length ? empty("There are no older bundles.") : bundleTable(bundles.slice(0, PAGE), session),
    steps && h("div.card-end", steps),
  ];
  return [
    heading("Bundles", { below: "Each is one submission" }),
    card(session.admin ? "Everyone's" : "Yours", content),
  ];
}
