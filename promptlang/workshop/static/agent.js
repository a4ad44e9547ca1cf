// The agent panel: a bounded window on the conversation, which follows its end until the reader scrolls away.

import { get } from "./api.js";
import { h } from "./dom.js";
import { createEntry, placeOf, setText } from "./entries.js";
import { plain } from "./markdown.js";

const WINDOW = 100;
const PAGE = 40;
// A browser keeps six connections to a host, and the event streams and the composer need theirs.
const FETCHES = 2;
const NEAR_END_PIXELS = 24;

export function createAgent(model) {
  let entries = [];
  let lastParent = null;
  let wereAsking = new Set();
  const byNode = new Map();
  // The entries from `first` up to `last` are on the page, and `views` has their elements.
  let [first, last] = [0, 0];
  const views = new Map();
  const entryOf = new WeakMap();
  const near = new Set();
  const stale = new Set();
  let following = true;
  let fetching = 0;
  let position = 0;

  const earlier = h("button", { type: "button", class: "more" });
  const later = h("button", { type: "button", class: "more" });
  const list = h("div", { class: "entries" });
  const empty = h("p", { class: "conversation-empty" });
  const outcome = h("div", {});
  const column = h("div", { class: "conversation" }, earlier, list, later, empty, outcome);
  const scroller = h("div", { class: "agent-scroller", tabindex: "0", role: "region", "aria-label": "Messages" }, column);
  const latest = h("button", { type: "button", class: "latest" }, "↓ Latest");
  const element = h("div", { class: "agent" }, scroller, latest);
  earlier.hidden = later.hidden = latest.hidden = true;

  const watcher = new IntersectionObserver(
    (changes) => {
      for (const { target, isIntersecting } of changes) {
        const entry = entryOf.get(target);
        if (isIntersecting && views.has(entry)) near.add(entry);
        else near.delete(entry);
      }
      fetchDetails();
    },
    { root: scroller, rootMargin: "600px 0px" },
  );
  const resizes = new ResizeObserver(() => following && scrollTo(scroller.scrollHeight));
  resizes.observe(scroller);
  resizes.observe(column);

  scroller.addEventListener("scroll", noticeScroll);
  // Whoever opens a call or selects text is reading it, even at the end.
  list.addEventListener("click", (event) => event.target.closest("summary") && follow(false));
  list.addEventListener("selectstart", () => follow(false));
  earlier.addEventListener("click", () => turn(Math.max(0, first - PAGE)));
  later.addEventListener("click", () => turn(Math.max(first, Math.min(entries.length, last + PAGE) - WINDOW)));
  latest.addEventListener("click", () => {
    follow(true);
    update();
    scroller.focus();
  });

  function atEnd() {
    const rest = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;
    return last === entries.length && rest < NEAR_END_PIXELS;
  }

  function follow(value) {
    following = value;
    latest.hidden = following || atEnd();
  }

  function noticeScroll() {
    if (!scroller.clientHeight || scroller.scrollTop === position) return;
    const up = scroller.scrollTop < position;
    position = scroller.scrollTop;
    // Content that shrinks also moves the view up, but leaves it at the very end.
    const clamped = scroller.scrollHeight - position - scroller.clientHeight < 2;
    follow(up ? following && clamped : following || atEnd());
  }

  function scrollTo(top) {
    scroller.scrollTop = top;
    position = scroller.scrollTop;
  }

  function turn(to) {
    follow(false);
    keepingPlace(() => showFrom(to));
    if (document.activeElement.hidden) scroller.focus();
  }

  /** Make a change without moving what the reader is looking at. */
  function keepingPlace(change) {
    const edge = scroller.getBoundingClientRect().top;
    const anchor = !following && [...list.children].find((each) => each.getBoundingClientRect().bottom > edge);
    const top = anchor && anchor.getBoundingClientRect().top;
    change();
    if (following) scrollTo(scroller.scrollHeight);
    else if (anchor?.isConnected) scrollTo(scroller.scrollTop + anchor.getBoundingClientRect().top - top);
    follow(following);
  }

  function mount(entry) {
    const view = createEntry(entry, fetchDetails);
    const place = entry.labelled ? placeOf(model, entry.node) : "";
    const row = h("div", { class: "entry" }, place ? h("div", { class: "place" }, place) : "", view.element);
    view.paint();
    views.set(entry, { row, paint: view.paint });
    entryOf.set(row, entry);
    if (entry.node) watcher.observe(row);
    return row;
  }

  function showFrom(index) {
    [first, last] = [index, Math.min(entries.length, index + WINDOW)];
    const wanted = new Set(entries.slice(first, last));
    for (const [entry, { row }] of views) {
      if (wanted.has(entry)) continue;
      watcher.unobserve(row);
      row.remove();
      views.delete(entry);
      near.delete(entry);
      entry.detail = entry.fetched = undefined;
    }
    let next = list.firstChild;
    for (const entry of wanted) {
      if (views.has(entry)) next = views.get(entry).row.nextSibling;
      else list.insertBefore(mount(entry), next);
    }
    earlier.hidden = first === 0;
    later.hidden = last === entries.length;
    setText(earlier, `Show earlier (${first.toLocaleString()})`);
    setText(later, `Show later (${(entries.length - last).toLocaleString()})`);
  }

  function fetchDetails() {
    for (const entry of near) {
      if (fetching >= FETCHES) return;
      const { kind, state } = entry.node;
      if (!entry.loading && entry.fetched !== state && (kind === "round" || entry.open)) fetchDetail(entry);
    }
  }

  async function fetchDetail(entry) {
    fetching++;
    Object.assign(entry, { loading: true, fetched: entry.node.state, problem: undefined });
    try {
      entry.detail = await get(`/api/runs/${encodeURIComponent(model.id)}/nodes/${entry.node.id}?new=1`);
    } catch (error) {
      entry.problem = `The full text could not be loaded: ${error.message}`;
    }
    fetching--;
    entry.loading = false;
    noticeScroll();
    keepingPlace(() => views.get(entry)?.paint());
    fetchDetails();
  }

  /** Take one update from the server. This touches no element, so it is cheap while the panel is hidden. */
  function receive({ reset, nodes, text, logs, questions }) {
    const before = reset ? new Map(byNode) : null;
    if (reset) {
      entries = [];
      lastParent = null;
      byNode.clear();
      stale.clear();
    }
    let logged = 0;
    const addLogs = (until) => {
      while (logged < logs.length && logs[logged].time <= until) entries.push({ log: logs[logged++] });
    };
    for (const { id, kind } of nodes) {
      if (byNode.has(id)) stale.add(byNode.get(id));
      else if (kind === "round" || kind === "tool") {
        const node = model.nodes.get(id);
        addLogs(node.start);
        const old = before?.get(id);
        const entry = old?.node === node ? old : { node, labelled: node.parent !== lastParent };
        if (entry === old) stale.add(entry);
        lastParent = node.parent;
        entries.push(entry);
        byNode.set(id, entry);
      }
    }
    addLogs(Infinity);
    const asking = new Set(questions.map(({ node }) => byNode.get(node)).filter(Boolean));
    for (const entry of [...wereAsking, ...asking]) stale.add(Object.assign(entry, { asking: asking.has(entry) }));
    wereAsking = asking;
    for (const each of text) {
      const entry = byNode.get(each.node);
      if (!entry) continue;
      entry.streamed = each.blocks ?? plain(each.text);
      stale.add(entry);
    }
  }

  function update() {
    noticeScroll();
    keepingPlace(() => {
      const end = Math.max(0, entries.length - WINDOW);
      showFrom(following ? end : Math.min(first, end));
      for (const entry of stale) views.get(entry)?.paint();
      stale.clear();
      const quiet = model.run.live ? "Nothing has been said yet." : "This run called no model and no tool.";
      setText(empty, entries.length ? "" : quiet);
    });
    fetchDetails();
  }

  function close() {
    watcher.disconnect();
    resizes.disconnect();
    near.clear();
  }

  return { element, outcome, receive, update, close };
}
