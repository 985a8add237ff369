// The API client. The bearer token is in `sessionStorage`, never in a cookie, so cross-site requests do not carry it.

import { encodeQuery } from "./urls.js";

const MIN_POLL_INTERVAL_MS = 4000;
/** The poll interval is at least this multiple of the last request's latency, which bounds the load on the server. */
const LATENCY_FACTOR = 10;

class HttpStatusError extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

async function fetchText(path, options) {
  const token = sessionStorage.getItem("token");
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(`api/${path}`, { ...options, headers });
  if (response.ok) return response.text();
  if (response.status === 401) dispatchEvent(new Event("unauthorized"));
  const { detail } = await response.json().catch(() => ({ detail: `The server answered ${response.status}.` }));
  throw new HttpStatusError(response.status, detail);
}

export const getJson = async (path, params, signal) =>
  JSON.parse(await fetchText(`${path}?${encodeQuery(params)}`, { signal }));

export const postJson = async (path, body) =>
  JSON.parse(await fetchText(path, { method: "POST", body: JSON.stringify(body) }));

export const formatError = (error) => (error.status ? error.message : "The server does not answer.");

/** Show `error` in the banner, or hide the banner if `error` is null or a 401 response. */
export function setErrorBanner(error) {
  if (error?.name === "AbortError") return;
  const banner = document.getElementById("error-banner");
  banner.hidden = !error || error.status === 401;
  banner.textContent =
    error instanceof HttpStatusError
      ? error.message
      : "The server does not answer, so this page may be out of date. Is `claimwatch serve` running?";
}

/**
 * Poll `path` with `getParams()` until `signal` aborts, and call `onChange` with each response that differs from the
 * previous one, so that a deleted post also disappears from an open page. At most one request is in flight, and a
 * hidden tab does not poll. Returns a function that polls immediately.
 */
export function startPolling(path, getParams, onChange, signal, onNotFound = setErrorBanner) {
  let previousResponseKey, timer, isInFlight, isRepeatRequested;
  async function pollOnce() {
    clearTimeout(timer);
    if (signal.aborted) return;
    if (isInFlight) {
      isRepeatRequested = true;
      return;
    }
    isInFlight = true;
    isRepeatRequested = false;
    const startTime = performance.now();
    const query = encodeQuery(getParams());
    const body = await fetchText(`${path}?${query}`, { signal }).catch((error) => {
      previousResponseKey = null;
      (error.status === 404 ? onNotFound : setErrorBanner)(error);
    });
    isInFlight = false;
    const intervalMs = Math.max(MIN_POLL_INTERVAL_MS, LATENCY_FACTOR * (performance.now() - startTime));
    timer = setTimeout(pollIfVisible, isRepeatRequested ? 0 : intervalMs);
    if (body === undefined || signal.aborted) return;
    setErrorBanner(null);
    if (query + body !== previousResponseKey) onChange(JSON.parse(body));
    previousResponseKey = query + body;
  }
  const pollIfVisible = () => document.hidden || pollOnce();
  document.addEventListener("visibilitychange", pollIfVisible, { signal });
  pollOnce();
  return pollOnce;
}
