// The queue page: active claims, at the latest or at an earlier time. The URL holds all state, so it can be shared.

import { startPolling } from "./api.js";
import { renderEmptyState } from "./components.js";
import { h, setChildren } from "./dom.js";
import { createFilterBar } from "./filter-bar.js";
import { SPAN_NAMES, formatCount, formatDateTime, formatSpan } from "./formatting.js";
import { PAGE_SIZE, renderQueueTable } from "./queue-table.js";
import { createTimeSlider } from "./time-slider.js";
import { createUrlUpdater } from "./urls.js";

const STATE_KEYS = [
  "at",
  "span",
  "source",
  "label",
  "topic",
  "lang",
  "words",
  "reviewed",
  "story",
  "grouped",
  "order",
  "offset",
];
const FILTER_KEYS = ["words", "label", "topic", "lang", "reviewed", "source", "at", "offset"];
const NO_CLAIMS_HINTS = [
  ["claimwatch demo", "replays a small synthetic sample."],
  ["claimwatch replay PATH", "reads an archive of your own."],
  ["claimwatch watch bluesky", "follows a live feed."],
];
const NO_SAMPLE_HINTS = [["claimwatch alerts --dry-run", "draws a sample of the claims that would have alerted."]];

export function renderQueuePage(main, params, signal, path) {
  const state = Object.fromEntries(STATE_KEYS.map((key) => [key, params[key]]));
  const isSample = path === "/sample";
  // The alert sample and a story list all of their claims, whether or not those were active in the span.
  const isFixedList = Boolean(isSample || state.story);
  const title = isSample ? "Sample of alerts" : state.story ? `Story ${state.story}` : "Queue";
  document.title = `${title} · claimwatch`;
  const summary = h("p", { class: "muted", role: "status" });
  const results = h("div", { class: "card flush" }, h("p", { class: "empty muted" }, "Loading…"));
  const updateUrl = createUrlUpdater(path);

  /** Apply `changes`, and return to the first page of results unless they set `offset`. */
  function updateState(changes, shouldUpdateUrl = true) {
    Object.assign(state, { offset: null }, changes);
    if (shouldUpdateUrl) updateUrl(state);
    refreshQueue();
    if ("source" in changes) refreshOverview();
  }
  const filterBar = createFilterBar(state, updateState, isFixedList, isSample, signal);
  const timeSlider = createTimeSlider(state, updateState);
  main.append(
    h("div", { class: "heading" }, h("h1", {}, title), summary),
    filterBar.element,
    timeSlider.element,
    results,
  );

  function onOverviewChange(overview) {
    filterBar.setOverview(overview);
    timeSlider.setOverview(overview);
  }

  function onQueueChange(queue) {
    timeSlider.setTime(queue.at);
    filterBar.setEffectiveSpan(queue.span);
    const total = queue.rows[0]?.total ?? 0;
    const countText =
      isFixedList || state.grouped
        ? formatCount(total, "claim")
        : formatCount(total, "claim or story", "claims and stories");
    const spanText = SPAN_NAMES[queue.span] ? ` moved in the ${formatSpan(queue.span)}` : " in all time";
    setChildren(
      summary,
      queue.at && `${countText}${isFixedList ? "" : spanText}, as of ${formatDateTime(queue.at)} UTC.`,
      isSample &&
        total > 0 && [
          " They are in random order. Review them, then run ",
          h("code", {}, "claimwatch evaluate --alerts"),
        ],
    );
    setChildren(
      results,
      total
        ? renderQueueTable(queue, state, isFixedList, updateState)
        : renderEmptyQueue(queue, state, isSample, updateState),
    );
  }

  /** Keyboard shortcuts: "/" focuses the search field, "j" the next claim and "k" the previous one. */
  function onKeyDown(event) {
    const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
    if (hasModifier || event.target.matches("input:not([type=range]), select")) return;
    const links = [...results.querySelectorAll(".claim-link")];
    const focusedIndex = links.findIndex((link) => link.closest("li").contains(document.activeElement));
    const target = { "/": filterBar.searchInput, j: links[focusedIndex + 1], k: links[focusedIndex - 1] }[event.key];
    if (target) event.preventDefault();
    target?.focus();
  }

  const getQueueParams = () => ({ ...state, sample: isSample || null, limit: PAGE_SIZE });
  const refreshOverview = startPolling("overview", () => ({ source: state.source }), onOverviewChange, signal);
  const refreshQueue = startPolling("queue", getQueueParams, onQueueChange, signal);
  addEventListener("keydown", onKeyDown, { signal });
}

function renderEmptyQueue(queue, state, isSample, updateState) {
  const isFiltered = FILTER_KEYS.some((key) => state[key]);
  if (isSample && !isFiltered) return renderEmptyState("No sample has been drawn", NO_SAMPLE_HINTS);
  if (!queue.at && !state.source) {
    const note = h("p", { class: "muted" }, "This page fills as they come.");
    return renderEmptyState("No claims yet", NO_CLAIMS_HINTS, note);
  }
  return renderEmptyState(
    `Nothing matches in ${SPAN_NAMES[queue.span] ? "the " : ""}${formatSpan(queue.span)}`,
    [],
    /[/\d]/.test(state.words ?? "") &&
      h("p", { class: "muted" }, "Enter in the search box opens a post's id or address."),
    h(
      "p",
      { class: "actions" },
      queue.span !== "all" && h("button", { onclick: () => updateState({ span: "all" }) }, "Look through all time"),
      h("a", { href: isSample ? "#/sample" : "#/" }, "Clear the filters"),
    ),
  );
}
