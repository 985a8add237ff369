// The router: renders the page for `location.hash`, or the token form after a 401 response.

import { setErrorBanner } from "./api.js";
import { renderClaimPage } from "./claim-page.js";
import { h } from "./dom.js";
import { renderHealthPage } from "./health-page.js";
import { renderQueuePage } from "./queue-page.js";

const ROUTES = { "/claim": renderClaimPage, "/health": renderHealthPage };
const main = document.querySelector("main");
/** Aborted on navigation, which ends the current page's requests, timers and listeners. */
let pageController = new AbortController();

function unmountPage() {
  pageController.abort();
  pageController = new AbortController();
  setErrorBanner(null);
  main.replaceChildren();
}

function renderRoute() {
  unmountPage();
  const [, hashPath, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  const path = hashPath || "/";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#${path}` ? "page" : null;
  }
  const renderPage = ROUTES[path] ?? renderQueuePage;
  renderPage(main, Object.fromEntries(new URLSearchParams(query)), pageController.signal, path);
}

function renderTokenForm() {
  unmountPage();
  const input = h("input", { type: "password", required: true, pattern: "[ -~]+", autocomplete: "current-password" });
  const submitToken = (event) => {
    event.preventDefault();
    sessionStorage.setItem("token", input.value.trim());
    renderRoute();
  };
  main.append(
    h(
      "form",
      { class: "card empty", onsubmit: submitToken },
      h("h2", {}, sessionStorage.getItem("token") ? "That token was refused" : "This server needs its token"),
      h("label", { class: "field" }, "The value of CLAIMWATCH_TOKEN", input),
      h("button", { class: "primary" }, "Open"),
    ),
  );
  input.focus();
}

addEventListener("unauthorized", renderTokenForm);
addEventListener("hashchange", () => {
  renderRoute();
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
});
renderRoute();
