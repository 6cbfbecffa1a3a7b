// Where the user is. It is all in the fragment, such as #/bundles/7?state=failed, so every view has a link.

export function here() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  return { path, query: Object.fromEntries(new URLSearchParams(query)) };
}

export function withQuery(path, query) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null));
  return given.size ? `${path}?${given}` : path;
}

export function link(path, query = {}) {
  return withQuery(`#/${path}`, query);
}

// This page, with some of its query changed.
export function varied(changes) {
  return link(here().path, { ...here().query, ...changes });
}

// The query's value if it is among the choices, and otherwise the first of them.
export function chosen(name, choices) {
  return choices.find((choice) => choice === here().query[name]) ?? choices[0];
}

export function wholeNumber(name) {
  return /^\d{1,15}$/.test(here().query[name]) ? Number(here().query[name]) : undefined;
}
