// The prompt view: outline, source with what `check` found, and the form that runs it.

import { count, h, redraw, sourceView } from "./dom.js";
import { createForm } from "./form.js";
import { follow, pageHeader } from "./page.js";

const tone = ({ severity }) => (severity === "error" ? "tone-bad" : "tone-warn");

/** A finding in an included file has no line in the prompt, and is shown above the first. */
const ownLine = ({ file, line }) => (file ? 0 : line);

/** Messages quote names in backticks. */
const withCode = (text) => text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", null, part) : part));

function annotatedSource({ source, findings }) {
  const element = sourceView(source ?? "");
  const rows = [...element.children];
  // Each note goes right after its line, so the last is placed first.
  for (const finding of findings.toReversed()) {
    const note = h(
      "div",
      { class: `notice finding ${tone(finding)}` },
      h("strong", null, finding.severity),
      " ",
      finding.file && h("code", null, `${finding.file}:${finding.line}: `),
      withCode(finding.message),
      h("span", { class: "muted" }, ` [${finding.rule}]`),
      finding.suggestion && h("div", { class: "muted" }, withCode(finding.suggestion)),
    );
    const row = rows[ownLine(finding) - 1];
    if (row) row.after(note);
    else element.prepend(note);
  }
  return element;
}

function verdict({ error, findings }) {
  const errors = findings.filter(({ severity }) => severity === "error").length;
  const warnings = findings.length - errors;
  if (!findings.length) return !error && h("span", { class: "badge tone-ok" }, "No findings");
  return [
    errors > 0 && h("span", { class: "badge tone-bad" }, count(errors, "error")),
    warnings > 0 && h("span", { class: "badge tone-warn" }, count(warnings, "warning")),
  ];
}

export function showPrompt(container, path) {
  const form = createForm(path);
  const header = h("div");
  const problem = h("p", { class: "notice", role: "alert" });
  const indexes = h("div", { class: "indexes" });
  const listing = h("section", { class: "card listing", "aria-label": "Source" });
  const body = h("div", { class: "prompt-body", hidden: true }, h("div", { class: "prompt-side" }, form.element, indexes), listing);
  container.append(h("div", { class: "page" }, header, problem, body));

  function reveal(line) {
    listing.querySelector(".highlighted")?.classList.remove("highlighted");
    const row = listing.querySelector(`[data-line="${Number(line)}"]`);
    row?.classList.add("highlighted");
    (row ?? listing).scrollIntoView({ block: row ? "center" : "start" });
  }

  function index(title, items, label) {
    const entry = (item, position) =>
      h("button", { type: "button", "data-key": `${title}${position}`, onclick: () => reveal(ownLine(item)) }, label(item), h("code", null, ownLine(item) || "included"));
    return items.length > 0 && h("nav", { class: "card index", "aria-label": title }, h("h2", { class: "eyebrow" }, title), items.map(entry));
  }

  function draw(prompt) {
    redraw(header, pageHeader(prompt.name ?? path, prompt.description));
    const shownAtItsLine = prompt.findings.some(({ message }) => prompt.error?.includes(message));
    problem.textContent = shownAtItsLine ? "" : prompt.error;
    redraw(
      indexes,
      index("Findings", prompt.findings, (finding) => h("span", { class: `dotted ${tone(finding)}`, title: finding.message }, withCode(finding.message))),
      index("Outline", prompt.outline, ({ name, level }) => h("span", { style: { paddingLeft: `${(level - 1) * 14}px` } }, name)),
    );
    redraw(listing, h("div", { class: "listing-header" }, h("code", null, path), verdict(prompt)), annotatedSource(prompt));
    form.update(prompt);
    body.hidden = false;
  }

  function fail(error) {
    redraw(header, pageHeader(path));
    problem.textContent = error.message;
    body.hidden = true;
  }

  return follow(`/api/prompt?${new URLSearchParams({ path })}`, "prompts", draw, fail);
}
