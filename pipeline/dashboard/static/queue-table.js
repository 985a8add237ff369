// One page of the queue: a row for each claim or story, and the pagination controls.

import { renderExternalLink, renderLabel, renderPostText, renderReviewTag } from "./components.js";
import { h, svg } from "./dom.js";
import { UNREADABLE_TEXT, formatCount, formatDateTime, formatNumber, formatProbability } from "./formatting.js";
import { buildHashUrl } from "./urls.js";

export const PAGE_SIZE = 30;
const COLUMN_TITLES = ["P(rumour)", "Claim", "Growth", "History"];

export function renderQueueTable(queue, state, isFixedList, updateState) {
  const offset = Number(state.offset ?? 0);
  const { total } = queue.rows[0];
  function renderPageButton(text, targetOffset, isEnabled) {
    const onClick = () => {
      updateState({ offset: targetOffset || null });
      scrollTo(0, 0);
    };
    return h("button", { "data-key": text, disabled: !isEnabled, onclick: onClick }, text);
  }
  const rangeText = `${formatNumber(offset + 1)} to ${formatNumber(offset + queue.rows.length)}`;
  return [
    h(
      "div",
      { class: "row columns", "aria-hidden": "true" },
      COLUMN_TITLES.map((title) => h("span", {}, title)),
    ),
    h(
      "ol",
      { class: "queue" },
      queue.rows.map((row) => renderRow(row, state, isFixedList)),
    ),
    total > PAGE_SIZE &&
      h(
        "div",
        { class: "pagination" },
        renderPageButton("Previous", Math.max(0, offset - PAGE_SIZE), offset > 0),
        h("span", { class: "muted" }, `${rangeText} of ${formatNumber(total)}`),
        renderPageButton("Next", offset + PAGE_SIZE, offset + PAGE_SIZE < total),
      ),
  ];
}

function renderRow(row, state, isFixedList) {
  const claimUrl = buildHashUrl("/claim", { source: row.source, id: row.claim_id, at: state.at });
  const storyUrl = buildHashUrl("/", { story: row.story_id, source: row.source, at: state.at });
  const growthTexts = [
    [row.replies, "reply", "replies"],
    [row.reposts, "repost"],
    [row.quotes, "quote"],
  ]
    .filter(([count]) => count > 0)
    .map(([count, singular, plural]) => `+${formatCount(count, singular, plural)}`);
  if (row.claims > 1) growthTexts.push(formatCount(row.claims, "claim"));
  return h(
    "li",
    { class: "row" },
    h(
      "div",
      { class: "verdict" },
      row.readable && h("b", {}, formatProbability(row.p_rumour)),
      renderLabel(row.label),
      !row.readable && h("span", { class: "unreadable muted" }, UNREADABLE_TEXT),
    ),
    h(
      "div",
      { class: "claim-summary" },
      h("a", { class: "claim-link", href: claimUrl, "data-key": `${row.source}/${row.claim_id}` }, renderPostText(row)),
      h(
        "p",
        { class: "metadata" },
        row.handle && h("bdi", { class: "author" }, row.handle),
        h("span", {}, formatDateTime(row.seen_at)),
        h("bdi", {}, row.source),
        row.lang && h("bdi", { title: "Language" }, row.lang),
        renderExternalLink(row.url, "Open post ↗"),
        row.claims > 1 &&
          !isFixedList &&
          h("a", { class: "tag story", href: storyUrl }, `Story of ${formatNumber(row.claims)} claims`),
        row.topics.map((topic) => h("span", { class: "tag" }, topic)),
        row.review && renderReviewTag(row.review),
      ),
    ),
    h(
      "div",
      { class: "growth" },
      growthTexts.length ? growthTexts.map((text) => h("span", {}, text)) : h("span", { class: "muted" }, "none"),
    ),
    row.readable && renderSparkline(row),
  );
}

function renderSparkline({ plot: probabilities, label, n_posts: postCount }) {
  const [width, height] = [120, 40];
  // A polyline needs two points.
  const values = probabilities.length > 1 ? probabilities : [...probabilities, ...probabilities];
  const points = values.map((probability, index) => [
    3 + (index * (width - 7)) / (values.length - 1),
    height - 3 - probability * (height - 6),
  ]);
  const [cx, cy] = points.at(-1);
  const changeText = `From ${formatProbability(values[0])} to ${formatProbability(values.at(-1))}`;
  return svg(
    "svg",
    { class: `sparkline ${label}`, viewBox: `0 0 ${width} ${height}`, role: "img" },
    svg("title", {}, `${changeText} over ${formatCount(postCount, "post")}`),
    svg("path", { class: "midline", d: `M0 ${height / 2}H${width}` }),
    svg("polyline", { points: points.join(" ") }),
    svg("circle", { cx, cy, r: 2.8 }),
  );
}
