// The queue page's time control: a slider over a histogram of activity, and a date-time field.

import { h, setChildren, svg } from "./dom.js";
import { formatDateTime } from "./formatting.js";

const STEP_COUNT = 500;
/** Rejects the intermediate years that the date-time field reports while the user types. */
const COMPLETE_YEAR_PATTERN = /^(19[7-9]|2\d\d)\d-/;

export function createTimeSlider(state, updateState) {
  // Milliseconds since the epoch.
  let startTime, endTime, selectedTime;
  const histogram = svg("svg", { class: "activity", preserveAspectRatio: "none", "aria-hidden": "true" });

  /** Show the queue as of `time`, or follow the latest activity if `time` is null. */
  const selectTime = (time, shouldUpdateUrl) =>
    updateState({ at: time == null ? null : new Date(time).toISOString() }, shouldUpdateUrl);

  const rangeInput = h("input", {
    type: "range",
    min: 0,
    max: STEP_COUNT,
    value: STEP_COUNT,
    "aria-label": "Show the queue as it stood at",
    onchange: () => updateState({}),
    oninput() {
      selectedTime = Math.ceil(startTime + ((endTime - startTime) * rangeInput.valueAsNumber) / STEP_COUNT);
      selectTime(rangeInput.valueAsNumber === STEP_COUNT ? null : selectedTime, false);
      updateControls(false);
    },
  });
  const dateTimeInput = h("input", {
    type: "datetime-local",
    "aria-label": "The same moment, in UTC",
    onchange() {
      if (COMPLETE_YEAR_PATTERN.test(dateTimeInput.value)) selectTime(Date.parse(`${dateTimeInput.value}Z`));
    },
  });
  const latestButton = h("button", { type: "button", onclick: () => selectTime(null) }, "Latest");
  const rangeLabels = h("div", { class: "range-labels muted" });
  const element = h(
    "div",
    { class: "card time-slider", hidden: true },
    h("div", { class: "track" }, histogram, rangeInput, rangeLabels),
    dateTimeInput,
    latestButton,
  );

  function updateControls(shouldMoveThumb = true) {
    if (startTime == null || selectedTime == null) return;
    if (shouldMoveThumb) {
      rangeInput.value = state.at ? (STEP_COUNT * (selectedTime - startTime)) / (endTime - startTime || 1) : STEP_COUNT;
    }
    rangeInput.ariaValueText = `${formatDateTime(selectedTime)} UTC`;
    if (document.activeElement !== dateTimeInput) {
      dateTimeInput.value = new Date(selectedTime).toISOString().slice(0, 16);
    }
    latestButton.ariaPressed = String(!state.at);
    [...histogram.children].forEach((bar, index, bars) =>
      bar.classList.toggle("future", index / bars.length > rangeInput.valueAsNumber / STEP_COUNT),
    );
  }

  return {
    element,
    setOverview({ first, last, activity }) {
      element.hidden = !first;
      if (!first) return;
      [startTime, endTime] = [Date.parse(first), Date.parse(last)];
      const maxRowCount = Math.max(1, ...activity);
      const bars = activity.map((rowCount, index) => {
        const height = rowCount && 0.08 + 0.92 * Math.sqrt(rowCount / maxRowCount);
        return svg("rect", { x: index + 0.12, width: 0.76, y: 1 - height, height });
      });
      histogram.setAttribute("viewBox", `0 0 ${activity.length || 1} 1`);
      setChildren(histogram, bars);
      setChildren(rangeLabels, h("span", {}, formatDateTime(startTime)), h("span", {}, formatDateTime(endTime)));
      updateControls();
    },
    setTime(queueTime) {
      selectedTime = queueTime && Date.parse(state.at || queueTime);
      updateControls();
    },
  };
}
