// Calls to the broker. The token goes in a header, which no other site can make a browser send.

const TOKEN = "towline token";
const PATIENCE_SECONDS = 60;
const AWAY_STATUSES = [429, 502, 503, 504];

// The broker said no.
export class Refusal extends Error {
  constructor(status, { cause, fix }) {
    super(cause);
    Object.assign(this, { status, fix });
  }
}

// It said nothing, and may later.
export class Absence extends Error {
  message = "the broker is not answering";
}

export function isSignedIn() {
  return localStorage.getItem(TOKEN) !== null;
}

export async function signIn(code) {
  localStorage.setItem(TOKEN, (await call("POST", "dashboard/session", code)).token);
}

export async function signOut() {
  try {
    await call("DELETE", "dashboard/session");
  } finally {
    localStorage.removeItem(TOKEN);
  }
}

export async function call(method, route, token) {
  return (await send(method, route, { token })).json().catch(absent);
}

export async function lastBytes(route, count, size) {
  const headers = size > count ? { Range: `bytes=-${count}` } : {};
  return new Uint8Array(await (await send("GET", route, { headers })).arrayBuffer().catch(absent)).slice(-count);
}

function absent() {
  throw new Absence();
}

async function send(method, route, { token = localStorage.getItem(TOKEN), headers }) {
  const reply = await fetch(`v1/${route}`, {
    method,
    headers: { ...headers, Authorization: `Bearer ${token}` },
    cache: "no-store",
    // An action on a large bundle takes as long as it takes.
    signal: method === "GET" ? AbortSignal.timeout(PATIENCE_SECONDS * 1000) : null,
  }).catch(absent);
  if (AWAY_STATUSES.includes(reply.status)) absent();
  if (reply.ok) return reply;
  if (reply.status === 401 && token === localStorage.getItem(TOKEN)) localStorage.removeItem(TOKEN);
  const unexplained = { cause: `the broker answered ${reply.status}`, fix: "Its log has the details." };
  throw new Refusal(reply.status, await reply.json().catch(() => unexplained));
}
