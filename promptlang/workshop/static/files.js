// The files in a run's store, and the text of the chosen one.

import { get } from "./api.js";
import { h } from "./dom.js";

const REFRESH_MILLISECONDS = 700;
// A run can write a file for each of thousands of arms. The filter reaches the rest.
const MOST_LISTED = 500;

export function createFiles(model) {
  let files = [];
  let listed = null;
  let chosen = null;
  let stale = true;
  let busy = false;

  const filter = h("input", { type: "search", placeholder: "Filter", "aria-label": "Filter files", oninput: list });
  const items = h("ul", { "aria-label": "Files in the store" });
  const more = h("p", { class: "store-note" });
  const title = h("h3");
  const text = h("pre", { tabindex: "0", role: "region", "aria-label": "File contents" });
  const message = h("p", { class: "store-note", role: "status" });
  const browser = h("div", { class: "store-browser" },
    h("div", { class: "store-list" }, filter, items, more), h("div", { class: "store-file" }, title, text));
  const element = h("div", { class: "store" }, message, browser);
  browser.hidden = true;

  function list() {
    const matches = files.filter((file) => file.path.toLowerCase().includes(filter.value.toLowerCase()));
    const visible = matches.slice(0, MOST_LISTED);
    const rest = matches.length - visible.length;
    more.textContent = rest ? `${rest} more. Filter to find them.` : matches.length ? "" : "No file matches.";
    const key = JSON.stringify(visible);
    if (key !== listed) {
      listed = key;
      const focused = items.contains(document.activeElement) && document.activeElement.value;
      items.replaceChildren(...visible.map(({ path, size }) => h("li", {},
        h("button", { type: "button", value: path, title: path, onclick: () => choose(path) },
          h("span", {}, path), h("small", {}, bytes(size))))));
      buttons().find((button) => button.value === focused)?.focus();
    }
    // The list is one tab stop, however long it is.
    const stop = visible.some((file) => file.path === chosen) ? chosen : visible[0]?.path;
    for (const button of buttons()) {
      button.setAttribute("aria-current", button.value === chosen);
      button.tabIndex = button.value === stop ? 0 : -1;
    }
  }

  items.addEventListener("keydown", (event) => {
    const all = buttons();
    const at = all.indexOf(event.target);
    const next = all[{ ArrowUp: at - 1, ArrowDown: at + 1, Home: 0, End: all.length - 1 }[event.key]];
    if (!next) return;
    event.preventDefault();
    next.focus();
    choose(next.value);
  });

  function buttons() {
    return [...items.querySelectorAll("button")];
  }

  async function choose(path) {
    chosen = path;
    list();
    const content = await get(`/api/runs/${model.id}/file?path=${encodeURIComponent(path)}`).then(
      (reply) => reply.text,
      (error) => `This file cannot be shown: ${error.message}`);
    if (chosen !== path) return;
    title.textContent = path;
    // Setting the same text again would drop the reader's selection.
    if (text.textContent !== content) text.textContent = content;
  }

  async function refresh() {
    if (busy || !stale || !element.checkVisibility()) return;
    busy = true;
    stale = false;
    try {
      ({ files } = await get(`/api/runs/${model.id}/files`));
      message.textContent = files.length ? "" : "The store is empty. Files that the prompt writes appear here.";
      browser.hidden = !files.length;
      if (files.length) await choose(files.some((file) => file.path === chosen) ? chosen : files[0].path);
    } catch (error) {
      message.textContent = `The store cannot be read: ${error.message}`;
    }
    setTimeout(() => {
      busy = false;
      refresh();
    }, REFRESH_MILLISECONDS);
  }

  // Nothing is fetched while the files are out of sight.
  new IntersectionObserver(refresh).observe(element);

  function update() {
    stale = true;
    refresh();
  }

  return { element, update };
}

function bytes(size) {
  if (size < 1000) return `${size} B`;
  return size < 1e6 ? `${(size / 1e3).toFixed(1)} kB` : `${(size / 1e6).toFixed(1)} MB`;
}
