// The queue page's search field and filters.

import { getJson, setErrorBanner } from "./api.js";
import { LABEL_SYMBOLS } from "./components.js";
import { debounce, h, setChildren } from "./dom.js";
import { SPAN_NAMES, formatSpan } from "./formatting.js";
import { buildHashUrl } from "./urls.js";

const SEARCH_DEBOUNCE_MS = 250;
/** The language field accepts any code. These are only its suggestions. */
const SUGGESTED_LANGUAGES = "ar de en es fa fr hi id it ja ko nl pl pt ru tr uk zh".split(" ");
const LANGUAGE_NAMES = new Intl.DisplayNames("en", { type: "language" });

/** Return [value, text] options for `values`, after an option that disables the filter. */
const buildFilterOptions = (values) => [["", "Any"], ...values.map((value) => [value, value])];

export function createFilterBar(state, updateState, isFixedList, isSample, signal) {
  const selects = {};

  /** Set the options of the select `name`. The current value stays selectable even if `options` lacks it. */
  function setOptions(name, options) {
    const isValueMissing = state[name] && !options.some(([value]) => value === state[name]);
    const allOptions = isValueMissing ? [...options, [state[name], state[name]]] : options;
    const select = selects[name];
    if (select.dataset.options === JSON.stringify(allOptions)) return;
    select.dataset.options = JSON.stringify(allOptions);
    setChildren(
      select,
      allOptions.map(([value, text]) => h("option", { value }, text)),
    );
    select.value = state[name] ?? "";
  }

  function renderSelect(name, title, options) {
    selects[name] = h("select", { name, onchange: (event) => updateState({ [name]: event.target.value }) });
    setOptions(name, options);
    return h("label", { class: "field" }, h("span", {}, title), selects[name]);
  }

  const searchInput = h("input", {
    type: "search",
    name: "words",
    value: state.words,
    maxlength: 2000,
    placeholder: "Words, @handle, id or address",
    oninput: debounce(() => updateState({ words: searchInput.value }), SEARCH_DEBOUNCE_MS),
  });

  const languageInput = h("input", {
    type: "search",
    name: "lang",
    list: "languages",
    value: state.lang,
    maxlength: 100,
    placeholder: "Any",
    title: "Language codes, such as en or es, pt-BR",
    oninput: debounce(() => updateState({ lang: languageInput.value.trim() }), SEARCH_DEBOUNCE_MS),
  });
  const languageOptions = SUGGESTED_LANGUAGES.map((code) => h("option", { value: code }, LANGUAGE_NAMES.of(code)));

  /** Look up the search text as a post id or URL: open a unique match, or filter the queue by an ambiguous one. */
  async function openMatchingClaim(event) {
    event.preventDefault();
    if (document.activeElement === languageInput) return;
    const params = { post: searchInput.value || " ", source: state.source };
    const matches = await getJson("find", params, signal).catch(setErrorBanner);
    if (matches?.length === 1) {
      location.hash = buildHashUrl("/claim", { source: matches[0].source, id: matches[0].claim_id });
    } else if (matches?.length) {
      searchInput.value = matches[0].claim_id;
      updateState({ words: matches[0].claim_id });
    }
  }

  const element = h(
    "form",
    { class: "filters", role: "search", onsubmit: openMatchingClaim },
    // Without a submit button, Enter does not submit a form that has two text fields.
    h("button", { hidden: true }),
    h("label", { class: "field wide" }, h("span", {}, "Search"), searchInput),
    renderSelect("source", "Source", buildFilterOptions([])),
    renderSelect("label", "Label", buildFilterOptions(Object.keys(LABEL_SYMBOLS))),
    renderSelect("topic", "Topic", buildFilterOptions([])),
    h("label", { class: "field" }, h("span", {}, "Language"), languageInput),
    h("datalist", { id: "languages" }, languageOptions),
    renderSelect("reviewed", "Review", [
      ["", "Any"],
      ["no", "Not reviewed"],
      ["yes", "Reviewed"],
    ]),
    renderSelect("span", "Growth in", [
      ["", "Auto"],
      ...[...Object.keys(SPAN_NAMES), "all"].map((span) => [span, formatSpan(span)]),
    ]),
    !isSample &&
      renderSelect("order", "Rank by", [
        ["", "Both"],
        ["probability", "Probability"],
        ["growth", "Growth"],
      ]),
    !isFixedList &&
      renderSelect("grouped", "Stories", [
        ["", "Grouped"],
        ["false", "Apart"],
      ]),
  );
  return {
    element,
    searchInput,
    setOverview({ sources, topics }) {
      setOptions("source", buildFilterOptions(sources));
      setOptions("topic", buildFilterOptions(topics));
    },
    /** Show the `span` that the server selected, if the user selected none. */
    setEffectiveSpan(span) {
      selects.span.options[0].text = state.span ? "Auto" : `Auto: ${SPAN_NAMES[span] ?? "all"}`;
      selects.span.value = state.span ?? "";
    },
  };
}
