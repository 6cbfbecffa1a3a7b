// Keep what a page shows up to date. A page calls `watch` as it is drawn, and what it no longer watches is dropped.

import { Absence, Refusal, call } from "./api.js";

// Whatever is slow to answer is asked less often, so that a page takes little of a busy broker's time.
const PAUSE_PER_SECOND_TAKEN = 10;
const LONGEST_BACK_OFF = 30;
const SECONDS_UNTIL_NEXT_TRY = 3;

const feeds = new Map();
let watched = new Set();
let onNews = () => {};

class Feed {
  value;
  error;
  isStale = false; // it fell due when it could not ask
  #timer;
  #isAsking = false;

  async ask() {
    clearTimeout(this.#timer);
    this.isStale = this.#isAsking || document.hidden;
    if (this.isStale) return;
    const began = performance.now();
    this.#isAsking = true;
    try {
      [this.value, this.error] = [await this.load(this.value), undefined];
    } catch (error) {
      if (!(error instanceof Refusal || error instanceof Absence)) reportError(error);
      this.error = error;
    }
    this.#isAsking = false;
    if (feeds.get(this.route) !== this) return;
    const backOff = Math.min(LONGEST_BACK_OFF, (PAUSE_PER_SECOND_TAKEN * (performance.now() - began)) / 1000);
    const pause = this.error instanceof Absence ? SECONDS_UNTIL_NEXT_TRY : Math.max(this.every, backOff);
    if (pause < Infinity || this.isStale) this.#timer = setTimeout(() => this.ask(), this.isStale ? 0 : pause * 1000);
    onNews();
  }

  stop() {
    clearTimeout(this.#timer);
    feeds.delete(this.route);
  }
}

// Gives the latest answer, or undefined before the first, and throws a refusal.
// It asks again after `every` seconds, or when `version` changes. `load` is given its own last answer.
export function watch(route, { every = 3, version, load = () => call("GET", route) } = {}) {
  const feed = feeds.get(route) ?? new Feed();
  const isDue = !feeds.has(route) || feed.version !== version;
  feeds.set(route, Object.assign(feed, { route, every, version, load }));
  watched.add(feed);
  if (isDue) feed.ask();
  if (feed.error instanceof Refusal) throw feed.error;
  return feed.value;
}

// Gives what `draw` gives, and how the feeds that it watched stand.
export function watching(draw) {
  watched = new Set();
  const drawn = draw();
  [...feeds.values()].filter((feed) => !watched.has(feed)).forEach((feed) => feed.stop());
  const isLoading = [...watched].some((feed) => feed.value === undefined && !feed.error);
  return { drawn, isLoading };
}

export function isBrokerAbsent() {
  return [...feeds.values()].some((feed) => feed.error instanceof Absence);
}

export function refresh() {
  [...feeds.values()].filter((feed) => feed.every < Infinity || feed.isStale).forEach((feed) => feed.ask());
}

export function dropAll() {
  [...feeds.values()].forEach((feed) => feed.stop());
}

export function startFeeds(listener) {
  onNews = listener;
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
}
