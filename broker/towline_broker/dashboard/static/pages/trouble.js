// What stands in place of a page that cannot be shown.

import { link } from "../address.js";
import { h } from "../dom.js";
import { empty, heading, prose } from "../parts/layout.js";

export function signedOutPage(why) {
  return notice(
    "Sign in",
    why && h("p", why),
    empty(
      "A link signs you in. Get one in a terminal:",
      ["towline dashboard", "opens it, or prints it"],
      [`towline login ${location.origin}`, "comes first, if this broker is not your own"],
    ),
  );
}

export function refusalPage({ status, message, fix }) {
  return notice(
    status === 404 ? "Not found" : "The broker refused",
    h("p", `${message[0].toUpperCase()}${message.slice(1)}. `, prose(fix ?? "")),
    wayBack(),
  );
}

export function unknownPage() {
  return notice("Not found", h("p", "The dashboard has no such page."), wayBack());
}

function wayBack() {
  return h("p", h("a", { href: link("") }, "Back to the pool"));
}

function notice(title, ...content) {
  return h(
    "section.card.notice",
    heading(title),
    content.map((each) => each || null),
  );
}
