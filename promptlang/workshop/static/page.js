// Keeps a part of the page in step with the server's data.

import { get } from "./api.js";
import { h, redraw } from "./dom.js";

/** Fires `prompts` when a file is saved and `runs` when the list of runs changes. */
export const changes = new EventTarget();

export const promptLink = (path) => `#/prompts/${path.split("/").map(encodeURIComponent).join("/")}`;
export const runLink = (id) => `#/runs/${encodeURIComponent(id)}`;

/**
 * Calls `draw` with what `path` holds, now and whenever the `change` event alters it, or `fail` with
 * the server's refusal. Returns a function that stops.
 */
export function follow(path, change, draw, fail) {
  let [busy, stale, stopped, drawn] = [false, false, false, null];
  // One request at a time, so a burst of changes costs two and an old reply never replaces a new one.
  async function load() {
    stale = true;
    if (busy) return;
    busy = true;
    try {
      while (stale && !stopped) {
        stale = false;
        const reply = await get(path).catch((error) => error);
        if (stopped) return;
        if (!(reply instanceof Error)) {
          const text = JSON.stringify(reply);
          if (text !== drawn) draw(reply);
          drawn = text;
        } else if (reply.status || !drawn) {
          drawn = null;
          fail(reply);
        }
      }
    } finally {
      busy = false;
    }
  }
  changes.addEventListener(change, load);
  load();
  return () => {
    stopped = true;
    changes.removeEventListener(change, load);
  };
}

/** A page whose children are `render(data)`, followed as above. */
export function showPage(container, path, change, render) {
  const page = h("div", { class: "page" }, h("p", { class: "empty loading" }, "Loading…"));
  container.append(page);
  return follow(
    path,
    change,
    (data) => redraw(page, render(data)),
    (error) => redraw(page, h("p", { class: "notice", role: "alert" }, error.message)),
  );
}

export const pageHeader = (title, description) =>
  h("header", { class: "page-header" }, h("h1", null, title), description && h("p", null, description));
