// Query strings and hash URLs.

/** Encode `params` as a query string, omitting null, undefined and empty values. */
export const encodeQuery = (params) =>
  new URLSearchParams(Object.entries(params).filter(([, value]) => value != null && value !== "")).toString();

export function buildHashUrl(path, params) {
  const query = encodeQuery(params);
  return `#${path}${query && "?"}${query}`;
}

/** Return a function that writes a page's state to the URL. It does nothing once the user has navigated away. */
export function createUrlUpdater(path) {
  let expectedHash = location.hash;
  return (params) => {
    if (location.hash !== expectedHash) return;
    history.replaceState(null, "", buildHashUrl(path, params));
    expectedHash = location.hash;
  };
}
