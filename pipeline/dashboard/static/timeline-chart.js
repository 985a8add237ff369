// Three panels on one time axis: probability, stance counts and the reply tree. The number of SVG elements in the
// tree panel does not depend on the number of posts.

import { STANCE_SYMBOLS } from "./components.js";
import { setChildren, svg } from "./dom.js";
import {
  UNREADABLE_TEXT,
  formatCause,
  formatCount,
  formatDuration,
  formatNumber,
  formatProbability,
} from "./formatting.js";

const PANELS = {
  probability: { top: 26, bottom: 176 },
  stances: { top: 216, bottom: 276 },
  tree: { top: 318, bottom: 432 },
};
const HEIGHT = 462;
const MIN_WIDTH = 280;
/** A narrower chart has no labels to the right of its panels. */
const WIDE_LAYOUT_WIDTH = 560;
const MIN_TICK_SPACING = 56;
const MIN_EVENT_LABEL_SPACING = 40;
const POST_HIT_RADIUS = 10;
const DENSE_TREE_POST_COUNT = 1000;
const [MINUTE_MS, HOUR_MS, DAY_MS] = [60e3, 3600e3, 86400e3];
const TICK_DELAYS_MS = [
  1e3,
  10e3,
  30e3,
  ...[1, 2, 5, 10, 20, 30].map((minutes) => minutes * MINUTE_MS),
  ...[1, 2, 3, 6, 12].map((hours) => hours * HOUR_MS),
  ...[1, 2, 7, 30, 365, 3650].map((days) => days * DAY_MS),
];
/** Node type to a function that returns the path data of its marker, with centre (x, y) and radius r. */
const MARKER_PATHS = {
  support: (x, y, r) => `M${x - r} ${y}h${2 * r}M${x} ${y - r}v${2 * r}`,
  deny: (x, y, r) => `M${x - r} ${y - r}l${2 * r} ${2 * r}m0 ${-2 * r}l${-2 * r} ${2 * r}`,
  query: (x, y, r) => `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`,
  comment: (x, y) => `M${x} ${y}h0.01`,
  deleted: (x, y, r) => `M${x - r} ${y - r}h${2 * r}v${2 * r}h${-2 * r}z`,
};

const roundCoordinate = (value) => Math.round(value * 10) / 10;

/** Return the y coordinate at `fraction` of the height of `panel`, from 0 at its bottom to 1 at its top. */
const scaleY = (panel, fraction) =>
  roundCoordinate(PANELS[panel].bottom - fraction * (PANELS[panel].bottom - PANELS[panel].top));

/** The markers of an unreadable step are on the baseline, since it has no probability to plot. */
const getProbabilityY = (step) => scaleY("probability", step.readable ? step.p_rumour : 0);

/** Return the horizontal layout for a chart of `width` pixels. A delay is in milliseconds since the claim. */
function computeLayout({ history, posts }, width) {
  const isWide = width >= WIDE_LAYOUT_WIDTH;
  const [left, right] = [34, width - (isWide ? 96 : 14)];
  const startTime = Date.parse(posts[0].joined_at);
  const postDelays = posts.map((post) => Date.parse(post.joined_at) - startTime);
  const maxDelay = Math.max(MINUTE_MS, postDelays.at(-1), Date.parse(history.at(-1).as_of) - startTime) * 1.04;
  // Reply delays are heavy-tailed, so the scale is about linear up to the median delay, and logarithmic beyond it.
  const linearThreshold = Math.max(maxDelay / 2000, postDelays[postDelays.length >> 1] || maxDelay);
  const scaleX = (delay) =>
    roundCoordinate(
      left + ((right - left) * Math.log1p(delay / linearThreshold)) / Math.log1p(maxDelay / linearThreshold),
    );
  const getStepX = (step) => scaleX(Math.max(0, Date.parse(step.as_of) - startTime));
  /** Return the path data of a step function through `steps`, extended to `endX`. */
  const buildStepPath = (steps, getY, endX = right) =>
    steps
      .map((step, index) => (index ? `H${getStepX(step)}V${getY(step)}` : `M${getStepX(step)} ${getY(step)}`))
      .join("") + `H${endX}`;
  return { isWide, left, right, postDelays, maxDelay, scaleX, getStepX, buildStepPath };
}

/** Draw the chart in `container`. Returns the methods that update its overlay. */
export function drawTimelineChart(container, claim, postOrder, stances, { onStepClick, onPostClick }) {
  const { history, posts } = claim;
  const width = Math.max(MIN_WIDTH, container.clientWidth);
  const layout = computeLayout(claim, width);
  const stepXs = history.map(layout.getStepX);
  const postPoints = computePostPoints(posts, postOrder, layout);

  const futureOverlay = svg("rect", {
    class: "future-overlay",
    y: PANELS.probability.top - 6,
    height: PANELS.tree.bottom - 12,
  });
  const playhead = svg("g", { class: "playhead" });
  const tooltip = svg("g", { class: "hover" });
  const attributionMarkers = svg("g", {});
  const trendText = history.at(-1).readable
    ? `The probability went from ${formatProbability(history.find((step) => step.readable).p_rumour)} ` +
      `to ${formatProbability(history.at(-1).p_rumour)} over ${formatCount(posts.length, "post")}`
    : UNREADABLE_TEXT;
  const description = `${trendText}. The slider below reads out each step.`;
  const layerAttributes = { class: "chart", viewBox: `0 0 ${width} ${HEIGHT}`, height: HEIGHT };
  const baseLayer = svg(
    "svg",
    { ...layerAttributes, role: "img", "aria-label": description },
    renderTimeAxis(layout),
    renderProbabilityPanel(claim, layout),
    renderStancePanel(history, layout),
    renderTreePanel(posts, postPoints, stances),
  );
  // Elements that change during playback have a separate layer, so that the browser does not repaint a large tree.
  const overlayLayer = svg(
    "svg",
    { ...layerAttributes, "aria-hidden": "true" },
    futureOverlay,
    renderPanelTitles(claim, layout),
    playhead,
    attributionMarkers,
    tooltip,
  );
  setChildren(container, baseLayer, overlayLayer);

  /** Return the step at the pointer's x, and the nearest post within `POST_HIT_RADIUS` or null. */
  function findPointerTarget(event) {
    const bounds = overlayLayer.getBoundingClientRect();
    const [pointerX, pointerY] = [event.clientX - bounds.left, event.clientY - bounds.top];
    const getDistance = ([x, y]) => Math.hypot(x - pointerX, y - pointerY);
    const nearestIndex = postPoints.reduce(
      (bestIndex, point, index) => (getDistance(point) < getDistance(postPoints[bestIndex]) ? index : bestIndex),
      0,
    );
    const stepIndex = stepXs.findLastIndex((x) => x <= pointerX + 3);
    return {
      stepIndex: Math.max(0, stepIndex),
      postIndex: getDistance(postPoints[nearestIndex]) < POST_HIT_RADIUS ? nearestIndex : null,
    };
  }
  overlayLayer.addEventListener("click", (event) => {
    const { stepIndex, postIndex } = findPointerTarget(event);
    if (postIndex == null) onStepClick(stepIndex);
    else onPostClick(postIndex);
  });
  overlayLayer.addEventListener("pointerleave", () => setChildren(tooltip));
  overlayLayer.addEventListener("pointermove", (event) => {
    const { stepIndex, postIndex } = findPointerTarget(event);
    const step = history[stepIndex];
    const [cx, cy] = postIndex == null ? [stepXs[stepIndex], getProbabilityY(step)] : postPoints[postIndex];
    const text =
      postIndex == null
        ? `${step.readable ? formatProbability(step.p_rumour) : "unreadable"} after ${formatCause(step, stepIndex === 0)}`
        : (posts[postIndex].deleted ? "deleted" : (posts[postIndex].text ?? "")).slice(0, width / 16);
    const isRightHalf = cx > width / 2;
    setChildren(
      tooltip,
      svg("circle", { cx, cy, r: 6 }),
      svg("text", { x: cx + (isRightHalf ? -10 : 10), y: cy - 9, "text-anchor": isRightHalf ? "end" : "start" }, text),
    );
  });

  return {
    setPlayhead(stepIndex) {
      const x = stepXs[stepIndex];
      const isLastStep = stepIndex === history.length - 1;
      futureOverlay.setAttribute("x", x + 4);
      futureOverlay.setAttribute("width", isLastStep ? 0 : width - x);
      setChildren(
        playhead,
        !isLastStep && svg("path", { d: `M${x} ${PANELS.probability.top}V${PANELS.tree.bottom + 6}` }),
        svg("circle", { class: history[stepIndex].label, cx: x, cy: getProbabilityY(history[stepIndex]), r: 5 }),
      );
    },
    /** Number the posts at `postIndices` from 1. Where markers overlap, the lower number is on top. */
    markPosts(postIndices) {
      const markers = postIndices.map((postIndex, rank) => {
        const [cx, cy] = postPoints[postIndex];
        return svg(
          "g",
          { class: "attribution-marker" },
          svg("circle", { cx, cy, r: 8 }),
          svg("text", { x: cx, y: cy + 3.6 }, rank + 1),
        );
      });
      setChildren(attributionMarkers, markers.reverse());
    },
  };
}

function renderPanelTitles(claim, { isWide, right }) {
  const renderTitle = (panel, text) => svg("text", { class: "title", x: 0, y: scaleY(panel, 1) - 13 }, text);
  const hasStances = claim.history[0].n_support != null;
  const legendEntries = Object.entries(STANCE_SYMBOLS).map(([stance, symbol]) =>
    svg("tspan", { class: stance, dx: 9 }, `${symbol} ${stance}`),
  );
  return [
    renderTitle("probability", `Probability of rumour${claim.other_models.length ? " (dashed: another model)" : ""}`),
    renderTitle("stances", hasStances ? "Replies by stance" : "Replies"),
    hasStances &&
      svg("text", { class: "legend", x: right - 9, y: scaleY("tree", 1) - 13, "text-anchor": "end" }, legendEntries),
    renderTitle("tree", isWide ? "Reply tree" : "Tree"),
  ];
}

function renderTimeAxis({ right, maxDelay, scaleX }) {
  const tickDelays = [0];
  for (const delay of TICK_DELAYS_MS) {
    const x = scaleX(delay);
    if (delay <= maxDelay && x - scaleX(tickDelays.at(-1)) > MIN_TICK_SPACING && x < right - 8) tickDelays.push(delay);
  }
  const renderTick = (delay) => {
    const x = scaleX(delay);
    return [
      Object.values(PANELS).map(({ top, bottom }) => svg("path", { d: `M${x} ${top}V${bottom}` })),
      svg("text", { x, y: HEIGHT - 8, "text-anchor": "middle" }, delay ? `+${formatDuration(delay)}` : "posted"),
    ];
  };
  return svg("g", { class: "axis" }, tickDelays.map(renderTick));
}

/** Split `history` into runs of consecutive steps with the same label. */
function splitLabelRuns(history) {
  const runs = [];
  for (const step of history) {
    const firstStep = runs.at(-1)?.[0];
    if (firstStep?.label === step.label && firstStep.readable === step.readable) runs.at(-1).push(step);
    else runs.push([step]);
  }
  return runs;
}

function renderProbabilityPanel({ history, other_models: otherModels }, layout) {
  const { isWide, left, right, getStepX, buildStepPath } = layout;
  const baselineY = scaleY("probability", 0);
  const lastStep = history.at(-1);

  function renderGridLine(probability) {
    const y = scaleY("probability", probability);
    return [
      svg("path", { class: probability === 0.5 && "midline", d: `M${left} ${y}H${right}` }),
      svg("text", { x: left - 8, y: y + 4, "text-anchor": "end" }, probability),
    ];
  }

  function renderRun(run, index, runs) {
    const { label, readable } = run[0];
    const nextStep = runs[index + 1]?.[0];
    const [startX, endX] = [getStepX(run[0]), nextStep ? getStepX(nextStep) : right];
    const path = buildStepPath(run, getProbabilityY, endX);
    const text = readable ? label : UNREADABLE_TEXT;
    const isLabelVisible = endX - startX > 7 * text.length + 12;
    return svg(
      "g",
      { class: label },
      readable && svg("path", { class: "area", d: `${path}V${baselineY}H${startX}z` }),
      readable && svg("path", { class: "line", d: path + (nextStep?.readable ? `V${getProbabilityY(nextStep)}` : "") }),
      isLabelVisible && svg("text", { class: "run-label", x: startX + 10, y: baselineY - 7 }, text),
    );
  }

  let previousLabelX = -Infinity;
  function renderRevisionMarker(step) {
    const [x, y] = [getStepX(step), getProbabilityY(step)];
    const isLabelVisible = x - previousLabelX > MIN_EVENT_LABEL_SPACING;
    if (isLabelVisible) previousLabelX = x;
    return svg(
      "g",
      { class: "event" },
      svg("path", { d: `M${x} ${y - 4}v-8` }),
      isLabelVisible && svg("text", { x, y: y - 16 }, step.deletes.length ? "delete" : "edit"),
    );
  }

  return [
    svg("g", { class: "axis" }, [0, 0.5, 1].map(renderGridLine)),
    splitLabelRuns(history).map(renderRun),
    otherModels
      .map((other) => other.history.filter((step) => step.readable))
      .filter((steps) => steps.length > 0)
      .map((steps) =>
        svg("path", { class: "other-model", d: buildStepPath(steps, getProbabilityY, getStepX(steps.at(-1))) }),
      ),
    history.filter((step) => step.edits.length || step.deletes.length).map(renderRevisionMarker),
    isWide &&
      lastStep.readable &&
      svg(
        "text",
        { class: `end-label ${lastStep.label}`, x: right + 8, y: getProbabilityY(lastStep) + 4 },
        formatProbability(lastStep.p_rumour),
      ),
  ];
}

/** Render the stance counts as stacked areas. Without a stance model, one area counts all replies. */
function renderStancePanel(history, { isWide, left, right, getStepX, buildStepPath }) {
  const lastStep = history.at(-1);
  const hasStances = lastStep.n_support != null;
  const stanceNames = hasStances ? Object.keys(STANCE_SYMBOLS) : ["comment"];
  const baselineY = scaleY("stances", 0);
  const getCount = (step, stance) => step[`n_${stance}`] ?? step.n_posts - 1;
  const sumCounts = (step, bandCount) =>
    stanceNames.slice(0, bandCount).reduce((sum, stance) => sum + getCount(step, stance), 0);
  const maxCount = history.reduce((maximum, step) => Math.max(maximum, sumCounts(step, stanceNames.length)), 1);
  const bands = stanceNames.map((stance, index) => {
    const path = buildStepPath(history, (step) => scaleY("stances", sumCounts(step, index + 1) / maxCount));
    return svg("path", { class: `band ${stance}`, d: `${path}V${baselineY}H${getStepX(history[0])}z` });
  });
  const maxCountText = maxCount.toLocaleString("en", {
    notation: "compact",
    maximumSignificantDigits: maxCount < 1000 ? 3 : 2,
  });
  const renderTickLabel = (fraction, text) =>
    svg("text", { x: left - 8, y: scaleY("stances", fraction) + 4, "text-anchor": "end" }, text);
  return [
    bands.reverse(),
    svg(
      "g",
      { class: "axis" },
      svg("path", { d: `M${left} ${baselineY}H${right}` }),
      renderTickLabel(0, "0"),
      renderTickLabel(1, maxCountText),
    ),
    isWide &&
      hasStances &&
      stanceNames.map((stance, index) =>
        svg(
          "text",
          { class: `end-label small ${stance}`, x: right + 8, y: baselineY - 2 - 15 * index },
          `${formatNumber(getCount(lastStep, stance))} ${stance}`,
        ),
      ),
  ];
}

/** Return [x, y] for each post. A post's first child shares its row, and each other child starts a new row. */
function computePostPoints(posts, postOrder, { postDelays, scaleX }) {
  const rowIndices = new Array(posts.length);
  let rowIndex = 0;
  postOrder.forEach(({ postIndex }, orderIndex) => {
    if (orderIndex && postOrder[orderIndex - 1].postIndex !== posts[postIndex].parent) rowIndex += 1;
    rowIndices[postIndex] = rowIndex;
  });
  const rowSpan = Math.max(rowIndex, 6);
  return postDelays.map((delay, postIndex) => [scaleX(delay), scaleY("tree", 1 - rowIndices[postIndex] / rowSpan)]);
}

function renderTreePanel(posts, postPoints, stances) {
  const isDense = posts.length > DENSE_TREE_POST_COUNT;
  const radius = isDense ? 1.2 : posts.length > 120 ? 2.2 : 3;
  // Sets drop the paths that coincide after rounding.
  const edgePaths = new Set();
  const markerPathsByType = Object.fromEntries(Object.keys(MARKER_PATHS).map((nodeType) => [nodeType, new Set()]));
  posts.forEach((post, postIndex) => {
    if (postIndex === 0) return;
    const [[parentX, parentY], [x, y]] = [postPoints[post.parent], postPoints[postIndex]];
    const corner = roundCoordinate(Math.max(0, Math.min(10, x - parentX, y - parentY)));
    edgePaths.add(`M${parentX} ${parentY}V${roundCoordinate(y - corner)}q0 ${corner} ${corner} ${corner}H${x}`);
    const nodeType = post.deleted ? "deleted" : (stances.get(post.id) ?? "comment");
    markerPathsByType[nodeType].add(MARKER_PATHS[nodeType](Math.round(x), Math.round(y), radius));
  });
  return svg(
    "g",
    { class: isDense ? "tree dense" : "tree", "--radius": radius },
    svg("path", { class: "edges", d: [...edgePaths].join("") }),
    Object.entries(markerPathsByType)
      .reverse()
      .map(([nodeType, paths]) => svg("path", { class: `nodes ${nodeType}`, d: [...paths].join("") })),
    svg("circle", { class: "root", cx: postPoints[0][0], cy: postPoints[0][1], r: 5 }),
  );
}
