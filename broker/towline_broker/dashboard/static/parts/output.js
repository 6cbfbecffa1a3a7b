// The end of what a task has printed: from its pilot while it runs, and from the broker afterwards.

import { Refusal, call, lastBytes } from "../api.js";
import { h } from "../dom.js";
import { watch } from "../feeds.js";
import { settled } from "../text.js";

const STREAMS = ["stdout", "stderr"];
const MOST_KEPT = 64 * 1024;

// Gives for each stream its `text`, whether that `isCut`, and any `trouble` in getting it.
export function watchKeptOutput(bundle, index, version) {
  const route = `bundles/${bundle}/tasks/${index}/streams`;
  async function load() {
    const payloads = await call("GET", route);
    const read = (stream) => kept(bundle, payloads[stream] ?? {}, payloads.destination[stream]);
    return Promise.all(STREAMS.map(read));
  }
  return watch(route, { every: Infinity, version, load });
}

export function watchLiveOutput(bundle, index, attempt) {
  const route = `bundles/${bundle}/tasks/${index}/live?attempt=${attempt}`;
  async function load(streams = STREAMS.map(() => ({ text: "", offset: 0, decoder: new TextDecoder() }))) {
    const pieces = await call("GET", `${route}&stdout=${streams[0].offset}&stderr=${streams[1].offset}`);
    return streams.map((stream, place) => (pieces?.[place] ? extended(stream, ...pieces[place]) : stream));
  }
  return watch(route, { every: 1, load });
}

// It stays scrolled to its end as it grows.
export function outputBox(label, text) {
  return h(
    "div.output",
    { tabindex: 0, role: "group", "aria-label": label },
    h("pre", settled(text).replace(/\n$/, "")),
  );
}

function extended(stream, start, data) {
  const bytes = decoded(data);
  const hasGap = start > stream.offset;
  const text = (hasGap ? "" : stream.text) + stream.decoder.decode(bytes, { stream: true });
  const isCut = stream.isCut || hasGap || text.length > MOST_KEPT;
  return { ...stream, text: text.slice(-MOST_KEPT), offset: start + bytes.length, isCut };
}

async function kept(bundle, { data, digest, size }, file) {
  try {
    const route = `bundles/${bundle}/blobs/${encodeURIComponent(digest)}`;
    const bytes = digest ? await lastBytes(route, MOST_KEPT, size) : decoded(data ?? "");
    return { text: new TextDecoder().decode(bytes), isCut: size > bytes.length };
  } catch (error) {
    if (!(error instanceof Refusal && error.status === 404)) throw error;
    return {
      text: "",
      trouble: `It was large, so the broker dropped it once it was home${file ? `, in ${file}` : ""}.`,
    };
  }
}

function decoded(base64) {
  try {
    return Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  } catch {
    return new TextEncoder().encode("[towline: its pilot sent something that is not its output]");
  }
}
