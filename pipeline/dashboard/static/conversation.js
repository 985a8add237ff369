// A thread's replies as text. The DOM contains at most `PAGE_SIZE` posts, whatever the size of the thread.

import { renderExternalLink, renderPostText, renderStance } from "./components.js";
import { h, setChildren } from "./dom.js";
import { formatCount, formatDuration, formatNumber, formatSigned } from "./formatting.js";

const PAGE_SIZE = 100;
const MAX_INDENT_LEVEL = 6;

/** Return `{ postIndex, depth }` for each of `posts`, in depth-first preorder. */
export function computeDepthFirstOrder(posts) {
  const childIndices = posts.map(() => []);
  posts.forEach((post, postIndex) => {
    if (postIndex > 0) childIndices[post.parent].push(postIndex);
  });
  const order = [];
  const stack = [{ postIndex: 0, depth: 0 }];
  while (stack.length) {
    const entry = stack.pop();
    order.push(entry);
    for (const postIndex of childIndices[entry.postIndex].reverse()) stack.push({ postIndex, depth: entry.depth + 1 });
  }
  return order;
}

export function createConversation() {
  let view;
  let entries = [];
  let offset = 0;
  const body = h("div", {});
  const searchInput = h("input", {
    type: "search",
    placeholder: "Find in replies",
    "aria-label": "Find in replies",
    oninput: () => setOffset(0),
  });
  const orderSelect = h(
    "select",
    { "aria-label": "Order of replies", onchange: () => setOffset(0) },
    h("option", { value: "tree" }, "As a tree"),
    h("option", { value: "new" }, "Newest first"),
  );
  const element = h(
    "section",
    { class: "card conversation", "aria-label": "Conversation" },
    h("div", { class: "card-header" }, h("h2", {}, "Conversation"), searchInput, orderSelect),
    body,
  );
  const isNewestFirst = () => orderSelect.value === "new";
  const getSearchText = () => searchInput.value.trim().toLowerCase();

  /** Return the entries of `view.postOrder` that are visible replies and match the search, in display order. */
  function filterEntries() {
    const searchText = getSearchText();
    const isMatch = ({ text, author }) =>
      !searchText || `${author ?? ""} ${text ?? ""}`.toLowerCase().includes(searchText);
    const matches = view.postOrder.filter(
      ({ postIndex }) => postIndex > 0 && postIndex < view.visiblePostCount && isMatch(view.posts[postIndex]),
    );
    return isNewestFirst() ? matches.sort((a, b) => b.postIndex - a.postIndex) : matches;
  }

  function setOffset(newOffset) {
    offset = newOffset;
    renderPage();
  }

  function renderPageButton(text, targetOffset) {
    const onClick = () => {
      setOffset(targetOffset);
      element.scrollIntoView();
    };
    const disabled = targetOffset < 0 || targetOffset >= entries.length;
    return h("button", { "data-key": text, disabled, onclick: onClick }, text);
  }

  function getEmptyMessage() {
    if (getSearchText()) return "No reply has those words.";
    return view.posts.length > 1 ? "No replies by this moment." : "Nobody has replied.";
  }

  function renderPage() {
    entries = filterEntries();
    if (offset >= entries.length) offset = 0;
    const rangeText = `${formatNumber(offset + 1)} to ${formatNumber(Math.min(offset + PAGE_SIZE, entries.length))}`;
    setChildren(
      body,
      entries.length
        ? h("ol", { class: "posts" }, entries.slice(offset, offset + PAGE_SIZE).map(renderPost))
        : h("p", { class: "muted" }, getEmptyMessage()),
      entries.length > PAGE_SIZE &&
        h(
          "div",
          { class: "pagination" },
          renderPageButton("Previous", offset - PAGE_SIZE),
          h("span", { class: "muted" }, `${rangeText} of ${formatCount(entries.length, "reply", "replies")}`),
          renderPageButton("Next", offset + PAGE_SIZE),
        ),
    );
  }

  function renderPost({ postIndex, depth }) {
    const { posts, stances, attributions, firstNewIndex } = view;
    const post = posts[postIndex];
    const rank = attributions.findIndex((attribution) => attribution.postIndex === postIndex);
    const isFlat = isNewestFirst() || getSearchText() !== "";
    const isNew = postIndex >= firstNewIndex;
    // The parent's author is named wherever the indentation does not identify the parent.
    const isParentAmbiguous = isFlat || depth > MAX_INDENT_LEVEL + 1 || entries[offset].postIndex === postIndex;
    const delayText = `+${formatDuration(Date.parse(post.joined_at) - Date.parse(posts[0].joined_at))}`;
    return h(
      "li",
      {
        class: isNew ? "post new" : "post",
        tabindex: -1,
        "data-key": `post ${postIndex}`,
        "aria-level": depth,
        "--depth": isFlat ? 0 : Math.min(depth - 1, MAX_INDENT_LEVEL),
      },
      h(
        "p",
        { class: "metadata" },
        post.author && h("bdi", { class: "author" }, post.author),
        renderExternalLink(post.url, `${delayText} ↗`) || h("span", {}, delayText),
        post.parent > 0 &&
          isParentAmbiguous &&
          h("span", {}, "to ", h("bdi", {}, posts[post.parent].author ?? "a reply")),
        !post.deleted && stances.has(post.id) && renderStance(stances.get(post.id)),
        post.edited && !post.deleted && h("span", { class: "tag" }, "edited"),
        isNew && h("span", { class: "tag" }, "new"),
        rank >= 0 &&
          h(
            "span",
            { class: "attribution-badge" },
            h("span", { class: "rank" }, rank + 1),
            `moved it ${formatSigned(attributions[rank].effect)}`,
          ),
      ),
      h("p", { class: "text" }, renderPostText(post)),
    );
  }

  return {
    element,
    setView(newView) {
      view = newView;
      renderPage();
    },
    /** Clear the search, show the page that contains the post at `postIndex`, and focus that post. */
    revealPost(postIndex) {
      searchInput.value = "";
      const entryIndex = filterEntries().findIndex((entry) => entry.postIndex === postIndex);
      setOffset(Math.floor(Math.max(0, entryIndex) / PAGE_SIZE) * PAGE_SIZE);
      const postElement = body.querySelector(`[data-key="post ${postIndex}"]`);
      postElement?.focus({ preventScroll: true });
      postElement?.scrollIntoView({ block: "center" });
    },
  };
}
