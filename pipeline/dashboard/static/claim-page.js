// The claim page: the verdict history, its explanation and the conversation, at any step of the history.

import { formatError, getJson, startPolling } from "./api.js";
import { createReviewCard, renderChangeList, renderExplanation } from "./claim-panels.js";
import {
  renderCard,
  renderEmptyState,
  renderExternalLink,
  renderLabel,
  renderPostText,
  renderReviewTag,
} from "./components.js";
import { computeDepthFirstOrder, createConversation } from "./conversation.js";
import { debounce, h, setChildren } from "./dom.js";
import {
  UNREADABLE_TEXT,
  formatCause,
  formatCount,
  formatDateTime,
  formatNumber,
  formatProbability,
} from "./formatting.js";
import { drawTimelineChart } from "./timeline-chart.js";
import { buildHashUrl, createUrlUpdater } from "./urls.js";

const PLAYBACK_DURATION_MS = 12000;
const MIN_FRAME_MS = 120;
const MAX_FRAME_MS = 700;
const SELECTION_DEBOUNCE_MS = 200;
const RESIZE_DEBOUNCE_MS = 100;
const LONG_TEXT_LENGTH = 300;
const NO_VERDICT_HINTS = [["claimwatch up", "runs the scorer, which will give this claim its verdict."]];

export function renderClaimPage(main, { source = " ", id = " ", at }, signal) {
  document.title = "Claim · claimwatch";
  let claim, postOrder, chart, playbackTimer, explanation;
  let showsAllChanges = false;
  let isExplanationInFlight = false;
  /** Post id to stance, accumulated over all explanations. */
  let stances = new Map();
  /** The selected step's time in milliseconds since the epoch, or null to follow the latest step. */
  let selectedTime = Date.parse(at) || null;

  const getLastStepIndex = () => claim.history.length - 1;
  function getStepIndex() {
    if (!selectedTime) return getLastStepIndex();
    const index = claim.history.findLastIndex((step) => Date.parse(step.as_of) <= selectedTime);
    return Math.max(0, index);
  }
  const getVisiblePostCount = () =>
    selectedTime && claim.history.length ? claim.history[getStepIndex()].n_posts : claim.posts.length;

  const header = h("div", { class: "claim-text" });
  const verdict = h("div", { class: "claim-verdict" });
  const chartContainer = h("div", { class: "layers" });
  const explanationBody = h("div", {});
  const changesBody = h("div", {});
  const readout = h("p", { class: "readout" });
  const togglePlayback = () => (playbackTimer ? pausePlayback() : startPlayback());
  const playButton = h("button", { class: "primary play", onclick: togglePlayback }, "▶ Play");
  const slider = h("input", {
    type: "range",
    min: 0,
    "aria-label": "Step of the history",
    oninput: () => seekToStep(slider.valueAsNumber),
  });
  const playbackControls = h("div", { class: "playback" }, playButton, slider, readout);
  const updateUrl = createUrlUpdater("/claim");
  const conversation = createConversation();
  const reviewCard = createReviewCard(source, id, () => refreshClaim());
  const page = h(
    "div",
    { class: "claim" },
    h("header", {}, header, verdict),
    h("section", { class: "card timeline", "aria-label": "Over time" }, chartContainer, playbackControls),
    h("aside", {}, renderCard("Why", explanationBody), renderCard("What changed it", changesBody), reviewCard.element),
    conversation.element,
  );

  function selectStep(stepIndex) {
    selectedTime = stepIndex >= getLastStepIndex() ? null : Date.parse(claim.history[stepIndex].as_of);
    renderSelectedStep();
  }

  /** Select the step at `stepIndex`, and stop playback. */
  function seekToStep(stepIndex) {
    selectStep(stepIndex);
    pausePlayback();
  }

  function startPlayback() {
    const frameMs = Math.min(Math.max(PLAYBACK_DURATION_MS / claim.history.length, MIN_FRAME_MS), MAX_FRAME_MS);
    const stride = Math.ceil((claim.history.length * frameMs) / PLAYBACK_DURATION_MS / 1.01);
    playbackTimer = setInterval(() => {
      const nextIndex = getStepIndex() + stride;
      if (nextIndex < getLastStepIndex()) selectStep(nextIndex);
      else seekToStep(getLastStepIndex());
    }, frameMs);
    playButton.textContent = "❚❚ Pause";
    selectStep(selectedTime ? getStepIndex() : 0);
  }

  function pausePlayback() {
    clearInterval(playbackTimer);
    playbackTimer = null;
    playButton.textContent = "▶ Play";
    commitSelection();
  }

  /** Write the selected step to the URL, and load its explanation. */
  const commitSelection = debounce(() => {
    if (signal.aborted || playbackTimer) return;
    // `Date` truncates the history's microseconds, so `selectedTime` can be up to 1 ms before the step.
    updateUrl({ source, id, at: selectedTime && new Date(selectedTime + 1).toISOString() });
    loadExplanation();
  }, SELECTION_DEBOUNCE_MS);

  function revealPost(postIndex) {
    if (postIndex >= getVisiblePostCount()) seekToStep(getLastStepIndex());
    conversation.revealPost(postIndex);
  }

  /** Return a string that changes whenever the explanation must be loaded again. */
  function getExplanationKey() {
    const lastStep = claim.history.at(-1);
    return `${claim.model} ${getVisiblePostCount()} ${lastStep?.as_of} ${lastStep?.p_rumour}`;
  }

  async function loadExplanation() {
    const key = getExplanationKey();
    if (isExplanationInFlight || (explanation?.key === key && !explanation.error) || !claim.history.length) return;
    isExplanationInFlight = true;
    const isForLatestStep = !selectedTime;
    const response = await getJson("why", { source, claim_id: id, n_posts: getVisiblePostCount() }, signal).catch(
      (error) => ({ error: formatError(error), movers: [], stances: {} }),
    );
    explanation = { key, isForLatestStep, ...response };
    isExplanationInFlight = false;
    if (signal.aborted) return;
    stances = new Map([...stances, ...Object.entries(explanation.stances)]);
    renderChartAndStep();
    if (!playbackTimer && key !== getExplanationKey()) commitSelection();
  }

  function renderChartAndStep() {
    if (explanation) {
      explanation.attributions = explanation.movers
        .map(({ id: postId, effect }) => ({ effect, postIndex: claim.posts.findIndex((post) => post.id === postId) }))
        .filter(({ postIndex }) => postIndex > 0);
    }
    const handlers = { onStepClick: seekToStep, onPostClick: revealPost };
    chart = claim.history.length > 0 && drawTimelineChart(chartContainer, claim, postOrder, stances, handlers);
    if (!chart) setChildren(chartContainer, renderEmptyState("No verdict yet", NO_VERDICT_HINTS));
    playbackControls.hidden = claim.history.length < 2;
    renderSelectedStep();
  }

  function toggleAllChanges() {
    showsAllChanges = !showsAllChanges;
    renderSelectedStep();
  }

  function renderSelectedStep() {
    const stepIndex = getStepIndex();
    const step = claim.history[stepIndex];
    // While the page follows a live thread, the previous explanation stays visible until the next one arrives.
    const hasExplanation = explanation?.key === getExplanationKey() || (explanation?.isForLatestStep && !selectedTime);
    const attributions = hasExplanation ? explanation.attributions : [];
    conversation.setView({
      posts: claim.posts,
      postOrder,
      visiblePostCount: getVisiblePostCount(),
      stances,
      attributions,
      firstNewIndex: selectedTime && step ? step.n_posts - step.replies : Infinity,
    });
    if (!step) {
      for (const element of [verdict, explanationBody, changesBody]) setChildren(element);
      return;
    }
    const timeText = formatDateTime(step.as_of);
    const causeText = formatCause(step, stepIndex === 0);
    const probabilityText = step.readable ? formatProbability(step.p_rumour) : UNREADABLE_TEXT;
    const latestStatus = claim.scored ? "latest verdict" : "newer posts await scoring";
    chart.setPlayhead(stepIndex);
    chart.markPosts(attributions.map(({ postIndex }) => postIndex));
    Object.assign(slider, { max: getLastStepIndex(), value: stepIndex });
    slider.ariaValueText = `${timeText}: ${step.label}, ${probabilityText}, after ${causeText}`;
    setChildren(
      readout,
      h("b", {}, `${timeText} UTC`),
      h("span", { class: "muted" }, `${formatCount(step.n_posts, "post")} · ${causeText}`),
    );
    setChildren(
      verdict,
      step.readable && h("b", { class: step.label }, probabilityText),
      h(
        "div",
        {},
        renderLabel(step.label),
        !step.readable && h("p", {}, UNREADABLE_TEXT),
        h("p", { class: "muted" }, selectedTime ? `as of ${timeText}` : latestStatus),
        h("p", { class: "muted" }, h("bdi", {}, claim.model)),
      ),
    );
    setChildren(
      explanationBody,
      hasExplanation
        ? renderExplanation(explanation, claim, revealPost)
        : h("p", { class: "muted" }, playbackTimer ? "Pause to see why." : "Scoring the thread without each reply…"),
    );
    setChildren(
      changesBody,
      renderChangeList(claim, stepIndex, showsAllChanges, { onStepClick: seekToStep, onToggleAll: toggleAllChanges }),
    );
  }

  function onClaimChange(response) {
    claim = response;
    postOrder = computeDepthFirstOrder(claim.posts);
    if (!page.isConnected) setChildren(main, page);
    setChildren(header, renderHeader(claim));
    reviewCard.setReviews(claim.reviews);
    renderChartAndStep();
    if (!playbackTimer) loadExplanation();
  }

  function onClaimNotFound(error) {
    const queueLink = h("a", { href: "#/" }, "Back to the queue");
    setChildren(main, h("div", { class: "card" }, renderEmptyState(error.message, [], queueLink)));
  }

  let renderedWidth = innerWidth;
  function onResize() {
    if (!claim || renderedWidth === innerWidth) return;
    renderedWidth = innerWidth;
    renderChartAndStep();
  }

  const refreshClaim = startPolling("claim", () => ({ source, claim_id: id }), onClaimChange, signal, onClaimNotFound);
  addEventListener("resize", debounce(onResize, RESIZE_DEBOUNCE_MS), { signal });
  signal.addEventListener("abort", () => clearInterval(playbackTimer));
}

function renderHeader(claim) {
  const [root] = claim.posts;
  const directReplyCount = claim.posts.filter((post) => post.parent === 0).length;
  const repostCount = Math.max(claim.reposts, claim.reported_reposts ?? 0);
  const isLongText = (root.text?.length ?? 0) > LONG_TEXT_LENGTH;
  const storyUrl = buildHashUrl("/", { story: claim.story_id, source: claim.source });
  const renderStatistic = (value, suffix) => h("span", {}, h("b", {}, value), suffix);
  return [
    h(
      "p",
      { class: "metadata" },
      root.author && h("bdi", { class: "author" }, root.author),
      h("span", {}, `${formatDateTime(root.joined_at)} UTC`),
      h("bdi", {}, [claim.source, claim.community].filter(Boolean).join(" / ")),
      renderExternalLink(root.url, "Open post ↗"),
      root.edited && !root.deleted && h("span", { class: "tag" }, "edited"),
    ),
    h("h1", { class: isLongText && "long", tabindex: isLongText && 0 }, renderPostText(root)),
    root.text && root.attached_text && h("p", { class: "text muted attached" }, h("bdi", {}, root.attached_text)),
    h(
      "p",
      { class: "metadata" },
      renderStatistic(
        formatCount(claim.posts.length - 1, "reply", "replies"),
        ` held (${formatNumber(directReplyCount)} direct)`,
      ),
      claim.reported_replies == null
        ? h("span", {}, "no count from the platform")
        : renderStatistic(formatNumber(claim.reported_replies), " reported by the platform"),
      repostCount > 0 && renderStatistic(formatCount(repostCount, "repost")),
      claim.quotes > 0 && renderStatistic(formatCount(claim.quotes, "quote")),
      claim.story_claims > 1 &&
        h("a", { class: "tag story", href: storyUrl }, `Story of ${formatNumber(claim.story_claims)} claims`),
      claim.topics.map((topic) => h("a", { class: "tag", href: buildHashUrl("/", { topic }) }, topic)),
      claim.reviews.length > 0 && renderReviewTag(claim.reviews[0].label),
    ),
  ];
}
