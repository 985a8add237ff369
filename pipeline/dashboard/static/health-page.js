// The health page: throughput, lag, dead letters, feeds and alerts, with the command that fixes each problem.

import { startPolling } from "./api.js";
import { renderCard, renderEmptyState } from "./components.js";
import { h, setChildren, svg } from "./dom.js";
import { formatCount, formatDateTime, formatDuration, formatNumber } from "./formatting.js";

const sumValues = (values) => values.reduce((sum, value) => sum + value, 0);
const formatOptionalTime = (time) => time && formatDateTime(time);
const formatCounters = (counters) =>
  Object.entries(counters)
    .map(([name, count]) => `${name.replaceAll("_", " ")} ${formatNumber(count)}`)
    .join(" · ");
const renderCommand = (command, suffix) => [h("code", {}, command), suffix];
const renderTile = (title, value, note) => renderCard(title, h("b", {}, value), h("div", { class: "muted" }, note));

export function renderHealthPage(main, _params, signal) {
  document.title = "Health · claimwatch";
  const body = h("div", { class: "health" }, h("p", { class: "muted" }, "Loading…"));
  main.append(h("div", { class: "heading" }, h("h1", {}, "Health")), body);
  const onHealthChange = (health) =>
    setChildren(
      body,
      renderTiles(health),
      renderCard("Sources", renderSources(health)),
      health.letters.length > 0 && renderCard("Dead letters", renderDeadLetters(health.letters)),
      renderCard("Live feeds", renderFeeds(health.feeds)),
      renderCard("Alerts", renderAlerts(health.alerts)),
    );
  startPolling("health", () => ({}), onHealthChange, signal);
}

function renderTiles({ rates, lags, kafka: kafkaError, sources, dead_letters: deadLetterCount }) {
  const unscoredCount = sumValues(sources.map((source) => source.unscored));
  return h(
    "div",
    { class: "tiles" },
    renderTile(
      "Items per second",
      rates.length ? formatNumber(rates.at(-1).items_per_second) : "…",
      rates.length > 1 ? renderRateChart(rates) : "Measuring.",
    ),
    renderTile(
      "Lag, in Kafka records",
      lags ? formatNumber(sumValues(Object.values(lags))) : "unknown",
      lags ? formatCounters(lags) : [kafkaError, " ", renderCommand("claimwatch up", " starts it.")],
    ),
    renderTile(
      "Claims to score",
      formatNumber(unscoredCount),
      unscoredCount
        ? ["If this does not fall, run ", renderCommand("claimwatch up", ".")]
        : "Every claim has its verdict.",
    ),
    renderTile(
      "Dead letters",
      formatNumber(deadLetterCount),
      deadLetterCount ? "Their causes are listed below." : "Every record could be used.",
    ),
  );
}

function renderSources({ sources, items }) {
  if (!sources.length) {
    return renderEmptyState("Nothing is stored yet", [["claimwatch demo", "replays a small synthetic sample."]]);
  }
  const rows = sources.map(({ source, model, window_seconds: windowSeconds, claims, posts, waiting, unscored }) => [
    source,
    model,
    formatDuration(1000 * windowSeconds),
    claims,
    posts,
    waiting,
    unscored,
  ]);
  return [
    renderTable(["Source", "Model", "Window", "Claims", "Posts", "Waiting replies", "Unscored"], rows),
    h("p", { class: "muted" }, `Items so far: ${formatCounters(items)}`),
  ];
}

function renderDeadLetters(groups) {
  const rows = groups.map((group) => [
    group.source,
    group.reason,
    group.count,
    group.last_place,
    formatOptionalTime(group.last_at),
  ]);
  return renderTable(["Source", "Reason", "Count", "Last place", "Last at (UTC)"], rows);
}

function renderFeeds(feeds) {
  if (!feeds.length) {
    return h("p", { class: "muted" }, "None has run. ", renderCommand("claimwatch watch bluesky", " follows one."));
  }
  const rows = feeds.map((feed) => [
    feed.source,
    feed.stream,
    formatOptionalTime(feed.reached_at),
    formatOptionalTime(feed.saved_at),
    feed.gaps,
  ]);
  return renderTable(["Source", "Stream", "Reached (UTC)", "Last saved (UTC)", "Gaps"], rows);
}

function renderAlerts(alerts) {
  if (!alerts.length) {
    const hint = renderCommand("claimwatch alerts --dry-run", " helps to choose a threshold.");
    return h("p", { class: "muted" }, "None are set up. ", hint);
  }
  const rows = alerts.map(({ rule, sent, waiting, error }) => [rule, sent, waiting, error ?? "has no failures"]);
  return renderTable(["Rule", "Sent", "Waiting", "The webhook"], rows);
}

/** Render `rows`, which must not be empty: the first row determines which columns are numeric. */
function renderTable(columnTitles, rows) {
  const isNumeric = rows[0].map((cell) => typeof cell === "number");
  const renderHeaderCell = (title, column) => h("th", { scope: "col", class: isNumeric[column] && "number" }, title);
  const renderCell = (cell, column) =>
    isNumeric[column] ? h("td", { class: "number" }, formatNumber(cell)) : h("td", {}, h("bdi", {}, cell));
  const bodyRows = rows.map((row) => h("tr", {}, row.map(renderCell)));
  return h(
    "div",
    { class: "scroll-container", tabindex: 0, "data-key": columnTitles.join() },
    h("table", {}, h("thead", {}, h("tr", {}, columnTitles.map(renderHeaderCell))), h("tbody", {}, bodyRows)),
  );
}

function renderRateChart(rates) {
  const maxRate = Math.max(...rates.map((rate) => rate.items_per_second));
  const periodText = formatDuration(Date.parse(rates.at(-1).at) - Date.parse(rates[0].at));
  if (!maxRate) {
    return [`Nothing came in the last ${periodText}. Start `, renderCommand("claimwatch watch", " or a replay.")];
  }
  const points = rates.map((rate, index) => [index / (rates.length - 1), 1 - rate.items_per_second / maxRate]);
  return [
    svg(
      "svg",
      { class: "rate-chart", viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": "true" },
      svg("polyline", { points: points.join(" ") }),
    ),
    `At most ${formatCount(maxRate, "item")} a second in the last ${periodText}.`,
  ];
}
