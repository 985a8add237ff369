// Elements that several pages share. Each label and stance has a symbol and a name, so colour is never the only cue.

import { h } from "./dom.js";

export const LABEL_SYMBOLS = { rumour: "▲", "non-rumour": "▼", undetermined: "◆" };
export const STANCE_SYMBOLS = { support: "+", deny: "×", query: "○", comment: "•" };

const renderSymbol = (symbol) => h("span", { class: "symbol", "aria-hidden": "true" }, symbol);

export const renderLabel = (label) => h("span", { class: `label ${label}` }, renderSymbol(LABEL_SYMBOLS[label]), label);

export const renderStance = (stance) =>
  h("span", { class: `stance ${stance}` }, renderSymbol(STANCE_SYMBOLS[stance]), stance);

export const renderReviewTag = (label) => h("span", { class: "tag reviewed" }, `✓ reviewed: ${label}`);

/** Render the text of `post`, or a placeholder if it is deleted or empty. */
export function renderPostText(post) {
  const text = post.deleted ? null : post.text || post.attached_text;
  return text ? h("bdi", {}, text) : h("i", { class: "muted" }, post.deleted ? "This post was deleted." : "No text.");
}

/** Render a link that opens in a new tab. Returns false unless `url` is HTTP or HTTPS. */
export const renderExternalLink = (url, ...children) =>
  /^https?:\/\//i.test(url ?? "") && h("a", { href: url, target: "_blank", rel: "noopener noreferrer" }, ...children);

export const renderCard = (title, ...children) =>
  h("section", { class: "card", "aria-label": title }, h("h2", {}, title), ...children);

/** Render a placeholder for missing data. `hints` is an array of [command, description] pairs. */
export function renderEmptyState(title, hints, ...children) {
  const definitions = hints.map(([command, description]) => [
    h("dt", {}, h("code", {}, command)),
    h("dd", {}, description),
  ]);
  return h("div", { class: "empty" }, h("h2", {}, title), hints.length > 0 && h("dl", {}, definitions), ...children);
}
