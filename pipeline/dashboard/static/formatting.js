// Numbers, times and history steps as strings. All times are in UTC.

const DATE_FORMAT = new Intl.DateTimeFormat("en-GB", {
  day: "numeric",
  month: "short",
  year: "numeric",
  timeZone: "UTC",
});

export const formatNumber = (value) => value.toLocaleString("en");
export const formatCount = (count, singular, plural = `${singular}s`) =>
  `${formatNumber(count)} ${count === 1 ? singular : plural}`;
export const formatProbability = (value) => value.toFixed(2);
export const UNREADABLE_TEXT = "The model cannot read this claim";
/** Format the probability of a history `step`, or a dash if its claim is unreadable, where the value is no evidence. */
export const formatStepProbability = (step) => (step.readable ? formatProbability(step.p_rumour) : "–");
export const formatTime = (time) => new Date(time).toISOString().slice(11, 16);
export const formatDateTime = (time) => `${DATE_FORMAT.format(new Date(time))}, ${formatTime(time)}`;

/** Format `value` with its sign and 3 decimals, or 4 if a nonzero value would round to zero. */
export function formatSigned(value) {
  const magnitude = Math.abs(value);
  return (value < 0 ? "−" : "+") + magnitude.toFixed(magnitude >= 0.0005 || magnitude === 0 ? 3 : 4);
}

const formatUnits = (major, majorUnit, minor, minorUnit) =>
  `${formatNumber(major)} ${majorUnit}${minor && major < 10 ? ` ${minor} ${minorUnit}` : ""}`;

export function formatDuration(durationMs) {
  const seconds = Math.round(durationMs / 1000);
  if (seconds < 60) return `${seconds} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 86400) return formatUnits(Math.floor(seconds / 3600), "h", Math.floor(seconds / 60) % 60, "min");
  return formatUnits(Math.floor(seconds / 86400), "d", Math.floor(seconds / 3600) % 24, "h");
}

/** Describe the replies, edits and deletes between the history's `step` and the previous one. */
export function formatCause(step, isFirstStep) {
  const formatRevisions = (postIndices, noun, participle) =>
    postIndices.includes(0)
      ? `the claim was ${participle}`
      : postIndices.length && formatCount(postIndices.length, noun);
  return [
    isFirstStep && "the claim",
    step.replies && formatCount(step.replies, "reply", "replies"),
    formatRevisions(step.edits, "edit", "edited"),
    formatRevisions(step.deletes, "delete", "deleted"),
  ]
    .filter(Boolean)
    .join(", ");
}

/** The API's spans other than "all", with their display names. */
export const SPAN_NAMES = {
  "10m": "10 minutes",
  "1h": "hour",
  "6h": "6 hours",
  "1d": "day",
  "7d": "7 days",
  "30d": "30 days",
};
export const formatSpan = (span) => (SPAN_NAMES[span] ? `last ${SPAN_NAMES[span]}` : "all time");
