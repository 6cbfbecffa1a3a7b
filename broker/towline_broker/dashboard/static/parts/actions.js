// Cancel, hold, release and retry.

import { call } from "../api.js";
import { h } from "../dom.js";
import { refresh } from "../feeds.js";
import { counted } from "../format.js";
import { countOf } from "./states.js";
import { toast } from "./toast.js";

const ACTIONS = {
  retry: { name: "Retry", past: "Retried", from: ["failed", "cancelled"] },
  release: { name: "Release", past: "Released", from: ["held", "paused"] },
  hold: { name: "Hold", past: "Held", from: ["waiting", "queued", "running"] },
  cancel: { name: "Cancel", past: "Cancelled", from: ["waiting", "queued", "running", "held"] },
};

// For a bundle, or with `index` for one task. `states` are those of the tasks in question.
export function actionButtons({ bundle, index, states, canRetry }) {
  const button = ([action, { name, from }]) =>
    countOf(states, ...from) > 0 &&
    (canRetry || action !== "retry") &&
    h("button", { "data-key": action, onclick: () => act(action, bundle, index, states) }, name);
  return h("div.actions", Object.entries(ACTIONS).map(button));
}

async function act(action, bundle, index, states) {
  const { name, past, from } = ACTIONS[action];
  const stops = from.includes("running");
  if (action === "cancel" || (stops && states.running)) {
    const subject =
      index === undefined
        ? `${counted(countOf(states, ...from), "task")} of bundle ${bundle}`
        : `task ${bundle}.${index}`;
    const lost = states.running ? "What is running stops, and loses its work since any checkpoint. " : "";
    const wayBack = action === "cancel" ? "A retry starts cancelled tasks again." : "A release lets held tasks go on.";
    if (!(await agreed(`${name} ${subject}?`, lost + wayBack, `Yes, ${action}`))) return;
  }
  document.querySelector("h1").focus({ preventScroll: true }); // the button is about to go
  toast("Working…", { lasts: true });
  try {
    const changed = await call(
      "POST",
      `bundles/${bundle}/actions/${action}${index === undefined ? "" : `?index=${index}`}`,
    );
    toast(`${past} ${counted(changed, "task")}.`);
  } catch (error) {
    toast(`Could not ${action}: ${error.message}. ${error.fix ?? ""}`);
  }
  refresh();
}

function agreed(question, explanation, yes) {
  const dialog = h(
    "dialog",
    { "aria-label": question },
    h("h2", question),
    h("p", explanation),
    h(
      "div.actions",
      h("button", { autofocus: true, onclick: () => dialog.close() }, "Go back"),
      h("button.grave", { onclick: () => dialog.close("yes") }, yes),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}
