// The claim page's side panels: the explanation, the changes of the verdict, and the review form.

import { formatError, postJson } from "./api.js";
import { LABEL_SYMBOLS, renderCard, renderLabel, renderPostText } from "./components.js";
import { h, setChildren } from "./dom.js";
import {
  UNREADABLE_TEXT,
  formatCause,
  formatCount,
  formatDateTime,
  formatProbability,
  formatSigned,
  formatStepProbability,
  formatTime,
} from "./formatting.js";

const MAX_MAIN_CHANGES = 5;
const MIN_IMPORTANCE = 0.005;
/** Exceeds the importance of any other step, so that the first step is always listed. */
const FIRST_STEP_IMPORTANCE = 9;

export function renderExplanation(explanation, claim, onPostClick) {
  if (explanation.error) return h("p", { class: "muted" }, explanation.error);
  if (claim.posts[0].deleted) return h("p", { class: "muted" }, "The claim was deleted, so it cannot be scored again.");
  if (!explanation.readable) return h("p", { class: "muted" }, `${UNREADABLE_TEXT}, so no reply affects its verdict.`);
  const claimOnlyText = ["The claim alone scores ", h("b", {}, formatProbability(explanation.p_claim_alone))];
  if (explanation.n_posts === 1) return h("p", { class: "muted" }, claimOnlyText, ".");
  const { attributions } = explanation;
  const maxEffect = Math.abs(attributions[0]?.effect);
  const renderAttribution = ({ postIndex, effect }, rank) =>
    h(
      "li",
      {},
      h(
        "button",
        { class: "plain", "data-key": `attribution ${postIndex}`, onclick: () => onPostClick(postIndex) },
        h("span", { class: "rank" }, rank + 1),
        h("span", { class: "text" }, renderPostText(claim.posts[postIndex])),
        h(
          "span",
          { class: `effect ${effect > 0 ? "rumour" : "non-rumour"}`, "--effect-ratio": Math.abs(effect) / maxEffect },
          formatSigned(effect),
        ),
      ),
    );
  return [
    h(
      "p",
      { class: "muted" },
      claimOnlyText,
      `; with ${formatCount(explanation.n_posts - 1, "reply", "replies")}, `,
      h("b", {}, formatProbability(explanation.p_rumour)),
      ". ",
      attributions.length ? "Scored without each in turn, these moved it most." : "No single reply moves it.",
      !explanation.exact && " In a thread this large, only a shortlist is tried.",
    ),
    h("ol", { class: "attributions" }, attributions.map(renderAttribution)),
  ];
}

/** Return the change in probability from `previous` to `step`, or null unless both exist and are readable. */
const computeDelta = (step, previous) =>
  step.readable && previous?.readable ? step.p_rumour - previous.p_rumour : null;

/** Return a change for each step. A new label, an edit or delete, and a probability change add to `importance`. */
function computeStepChanges(history) {
  return history.map((step, stepIndex) => {
    const previous = history[stepIndex - 1];
    const delta = computeDelta(step, previous);
    const isNewLabel = previous?.label !== step.label;
    const hasRevisions = step.edits.length + step.deletes.length > 0;
    const importance = Math.abs(delta ?? 0) + (previous ? 0 : FIRST_STEP_IMPORTANCE) + isNewLabel + hasRevisions;
    return { step, stepIndex, delta, isNewLabel, importance, cause: formatCause(step, !previous) };
  });
}

/** Return a change for each other model, which compares its last verdict with the active model's at that time. */
function computeModelChanges({ history, other_models: otherModels }) {
  return otherModels.map(({ model, history: otherHistory }) => {
    const otherStep = otherHistory.at(-1);
    const matchingIndex = history.findLastIndex((step) => Date.parse(step.as_of) <= Date.parse(otherStep.as_of));
    const stepIndex = Math.max(0, matchingIndex);
    const step = history[stepIndex];
    const otherVerdict = otherStep.readable ? `said ${formatProbability(otherStep.p_rumour)}` : "could not read it";
    return {
      step,
      stepIndex,
      delta: computeDelta(step, otherStep),
      isNewLabel: step.label !== otherStep.label,
      cause: `another model: ${model} ${otherVerdict}`,
      otherModel: model,
    };
  });
}

/** Render the most important steps of the history, or all if `showsAll`, and the changes of model. */
export function renderChangeList(claim, selectedIndex, showsAll, { onStepClick, onToggleAll }) {
  const stepChanges = computeStepChanges(claim.history);
  const visibleChanges = showsAll
    ? stepChanges
    : stepChanges
        .filter((change) => change.importance >= MIN_IMPORTANCE)
        .sort((a, b) => b.importance - a.importance)
        .slice(0, MAX_MAIN_CHANGES);
  const changes = [...visibleChanges, ...computeModelChanges(claim)].sort((a, b) => a.stepIndex - b.stepIndex);
  const renderChange = ({ step, stepIndex, delta, isNewLabel, cause, otherModel }) =>
    h(
      "li",
      {},
      h(
        "button",
        {
          class: "plain",
          "data-key": `step ${stepIndex} ${otherModel}`,
          title: `${formatDateTime(step.as_of)} UTC`,
          "aria-current": stepIndex === selectedIndex && !otherModel && "step",
          onclick: () => onStepClick(stepIndex),
        },
        h("span", { class: "muted" }, formatTime(step.as_of)),
        h(
          "span",
          {},
          cause,
          " ",
          isNewLabel && renderLabel(step.label),
          stepIndex > 0 &&
            !otherModel &&
            step.replies > 0 &&
            h("span", { class: "reply-preview" }, renderPostText(claim.posts[step.n_posts - 1])),
        ),
        h("span", { class: "muted" }, delta !== null && formatSigned(Math.abs(delta) < 5e-5 ? 0 : delta)),
        h("b", { title: !step.readable && UNREADABLE_TEXT }, formatStepProbability(step)),
      ),
    );
  return [
    h("ol", { class: "changes" }, changes.map(renderChange)),
    (showsAll || visibleChanges.length < stepChanges.length) &&
      h(
        "button",
        { class: "link", "data-key": "all", onclick: onToggleAll },
        showsAll ? "Show only the main changes" : `Show all ${formatCount(stepChanges.length, "step")}`,
      ),
  ];
}

export function createReviewCard(source, claimId, onSaved) {
  const status = h("span", { class: "muted", role: "status" });
  const reviewList = h("ol", { class: "reviews" });
  const submitButton = h("button", { class: "primary" }, "Save review");
  async function submitReview(event) {
    event.preventDefault();
    if (submitButton.ariaDisabled === "true") return;
    submitButton.ariaDisabled = "true";
    const fields = Object.fromEntries(new FormData(form));
    localStorage.setItem("reviewer", fields.reviewer);
    try {
      await postJson("reviews", { source, claim_id: claimId, ...fields });
      form.reset();
      form.elements.reviewer.value = fields.reviewer;
      setChildren(status, "Saved.");
      onSaved();
    } catch (error) {
      setChildren(status, `Not saved. ${formatError(error)}`);
    }
    submitButton.ariaDisabled = "false";
  }
  const form = h(
    "form",
    { class: "review", onsubmit: submitReview },
    h(
      "fieldset",
      { "aria-label": "Your label" },
      Object.keys(LABEL_SYMBOLS).map((label) =>
        h("label", {}, h("input", { type: "radio", name: "label", value: label, required: true }), label),
      ),
    ),
    h("textarea", { name: "note", rows: 2, maxlength: 4000, placeholder: "Note", "aria-label": "Note" }),
    h(
      "div",
      { class: "actions" },
      h("input", {
        name: "reviewer",
        maxlength: 100,
        placeholder: "Your name",
        "aria-label": "Your name",
        value: localStorage.getItem("reviewer"),
      }),
      submitButton,
    ),
    status,
  );
  return {
    element: renderCard("Review", form, reviewList),
    setReviews: (reviews) => setChildren(reviewList, reviews.map(renderReview)),
  };
}

function renderReview(review) {
  return h(
    "li",
    {},
    h(
      "p",
      { class: "metadata" },
      renderLabel(review.label),
      review.reviewer && h("bdi", { class: "author" }, review.reviewer),
      h("span", {}, formatDateTime(review.reviewed_at)),
    ),
    review.note && h("p", { class: "text" }, h("bdi", {}, review.note)),
  );
}
