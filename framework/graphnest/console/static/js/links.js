// The console's own addresses. They live in the fragment, so the service needs only one page.

/** `link("threads", {thread: "t1"})` is `#/threads?thread=t1`. */
export function link(page, params = {}) {
  const query = String(new URLSearchParams(Object.entries(params).filter(([, value]) => value)));
  return `#/${page}${query && `?${query}`}`;
}

export function currentPlace() {
  const [page, ...query] = location.hash.slice(2).split("?");
  return { page: page || "chat", params: Object.fromEntries(new URLSearchParams(query.join("?"))) };
}

/** Changes the address without showing the page anew. */
export const remember = (page, params) => history.replaceState(null, "", link(page, params));

/** Shows the current page anew. */
export const reload = () => dispatchEvent(new Event("hashchange"));

export function go(page, params) {
  if (location.hash === link(page, params)) reload();
  else location.hash = link(page, params);
}
