// Sign in, and draw the page that the address names, again whenever there is news.

import { here, varied } from "./address.js";
import { Refusal, isSignedIn, signIn, signOut } from "./api.js";
import { h, patchChildren } from "./dom.js";
import { dropAll, startFeeds, watching } from "./feeds.js";
import { frame, watchSession } from "./frame.js";
import { bundlePage } from "./pages/bundle.js";
import { bundlesPage } from "./pages/bundles.js";
import { poolPage } from "./pages/pool.js";
import { sitePage } from "./pages/site.js";
import { sitesPage } from "./pages/sites.js";
import { taskPage } from "./pages/task.js";
import { refusalPage, signedOutPage, unknownPage } from "./pages/trouble.js";
import { usagePage } from "./pages/usage.js";
import { toast } from "./parts/toast.js";
import { applyTheme } from "./theme.js";

const PAGES = [
  [/^$/, poolPage],
  [/^bundles$/, bundlesPage],
  [/^bundles\/(\d{1,15})$/, bundlePage],
  [/^bundles\/(\d{1,15})\/(\d{1,15})$/, taskPage],
  [/^sites$/, sitesPage],
  [/^sites\/(\w[\w.-]*)$/, sitePage],
  [/^usage$/, usagePage],
];
// For so long the old view stays while a new one loads, so that nothing flickers.
const PATIENCE_MS = 400;

const app = document.getElementById("app");
let whySignedOut;
let shownPath;
let impatience;

function currentView() {
  if (!isSignedIn() && whySignedOut !== undefined) return frame(null, signedOutPage(whySignedOut));
  let session;
  try {
    session = watchSession();
    const [pattern, page] = PAGES.find(([each]) => each.test(here().path)) ?? [/^/, unknownPage];
    return frame(session, session && page(session, ...pattern.exec(here().path).slice(1)));
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    if (error.status !== 401) return frame(session, refusalPage(error));
    whySignedOut = `You were signed out: ${error.message}.`;
    return frame(null, signedOutPage(whySignedOut));
  }
}

function draw({ evenIfLoading = false } = {}) {
  const { drawn, isLoading } = watching(currentView);
  if (isLoading && !evenIfLoading) {
    impatience ??= setTimeout(() => draw({ evenIfLoading: true }), PATIENCE_MS);
    return;
  }
  impatience = clearTimeout(impatience);
  patchChildren(app, h("div", drawn));
  const heading = app.querySelector("h1");
  document.title = heading ? `${heading.textContent} · Towline` : "Towline";
  if (heading && shownPath !== here().path) {
    if (shownPath !== undefined) heading.focus({ preventScroll: true });
    scrollTo(0, 0);
    shownPath = here().path;
  }
}

async function arrive() {
  const { code } = here().query;
  whySignedOut = isSignedIn() ? undefined : (whySignedOut ?? "");
  if (code) {
    history.replaceState(null, "", varied({ code: null }));
    try {
      await signIn(code);
      whySignedOut = undefined;
      dropAll(); // they may be another user's
    } catch (error) {
      const why = `This link did not sign you in: ${error.message}.`;
      if (isSignedIn()) toast(why);
      else whySignedOut = why;
    }
  }
  draw();
}

async function leave() {
  await signOut().catch(() => {}); // the token is forgotten here even so, and it expires
  whySignedOut = "You have signed out.";
  draw();
}

applyTheme();
startFeeds(draw);
addEventListener("hashchange", arrive);
addEventListener("sign-out", leave);
addEventListener("storage", () => {
  applyTheme();
  dropAll(); // another tab may have signed in or out
  arrive();
});
arrive();
