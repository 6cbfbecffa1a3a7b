// What stands around every page.

import { here, link } from "./address.js";
import { call } from "./api.js";
import { h } from "./dom.js";
import { isBrokerAbsent, watch } from "./feeds.js";
import { setClock } from "./format.js";
import { prose } from "./parts/layout.js";
import { switchTheme } from "./theme.js";

const SECTIONS = { "": "Pool", bundles: "Bundles", sites: "Sites", usage: "Usage" };
const ABSENT = "The broker is not answering, so this is out of date. If it is your own, `towline status` starts it.";

export function watchSession() {
  async function load() {
    const session = await call("GET", "dashboard/session");
    setClock(session.now);
    return session;
  }
  return watch("dashboard/session", { every: 30, load });
}

// `session` is null when nobody is signed in.
export function frame(session, page) {
  const skip = () => document.querySelector("h1")?.focus();
  return [
    h("button.skip", { onclick: skip }, "Skip to the content"),
    h(
      "header.top",
      h(
        "div.within",
        h(
          "a.brand",
          { href: link("") },
          h("img", { src: "static/icon.svg", alt: "", width: 24, height: 24 }),
          "Towline",
        ),
        session !== null && h("nav", { "aria-label": "Sections" }, Object.entries(SECTIONS).map(section)),
        h(
          "div.account",
          session && h("span.who", session.user, session.admin && h("span.quiet", " · admin")),
          h("button.plain", { onclick: switchTheme, "aria-label": "Switch between light and dark" }, h("span.moon")),
          session && h("button.plain", { onclick: () => dispatchEvent(new Event("sign-out")) }, "Sign out"),
        ),
      ),
    ),
    session !== null && isBrokerAbsent() && h("p.absent", { role: "alert" }, prose(ABSENT)),
    h("main.within", { "data-key": here().path }, page ?? h("p.loading", "Loading…")),
  ];
}

function section([path, name]) {
  return h("a", { href: link(path), "aria-current": here().path.split("/")[0] === path && "page" }, name);
}
