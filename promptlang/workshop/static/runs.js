// The list of live and past runs.

import { dollars, h, seconds, tokens } from "./dom.js";
import { pageHeader, runLink, showPage } from "./page.js";

const TONES = { completed: "ok", failed: "bad", running: "accent", interrupted: "warn", parked: "warn" };
const moment = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

function row(run) {
  return h(
    "tr",
    null,
    h("td", null, h("a", { href: runLink(run.id), "data-key": run.id }, h("strong", null, run.name), " ", h("code", null, run.id))),
    h("td", null, h("span", { class: `badge tone-${TONES[run.status] ?? "none"}` }, run.status), run.resumable && h("small", { class: "muted" }, " resumable")),
    h("td", { class: "muted" }, run.started != null && moment.format(run.started * 1000)),
    [seconds(run.seconds), tokens(run.tokens), dollars(run.cost)].map((figure) => h("td", { class: "figure" }, figure)),
  );
}

function table(runs) {
  if (!runs.length) return h("p", { class: "empty" }, "No runs yet. ", h("a", { href: "#/" }, "Choose a prompt"), " to start one.");
  const headings = (names, kind) => names.map((name) => h("th", { scope: "col", class: kind }, name));
  return h(
    "table",
    null,
    h("thead", null, h("tr", null, headings(["Prompt", "Status", "Started"]), headings(["Time", "Tokens", "Cost"], "figure"))),
    h("tbody", null, runs.toSorted((a, b) => b.started - a.started).map(row)),
  );
}

export const showRuns = (container) =>
  showPage(container, "/api/runs", "runs", ({ runs }) => [
    pageHeader("Runs", "From the journal, newest first. Open one to inspect it, resume it or export it as a test case."),
    h("div", { class: "card run-list" }, table(runs)),
  ]);
