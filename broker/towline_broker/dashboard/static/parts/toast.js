// A passing word at the foot of the window, which screen readers say too.

import { h } from "../dom.js";

const SHOWN_MS = 8000;

let timer;

export function toast(text, { lasts = false } = {}) {
  const place = document.getElementById("toast");
  place.replaceChildren(h("p", text));
  clearTimeout(timer);
  if (!lasts) timer = setTimeout(() => place.replaceChildren(), SHOWN_MS);
}
