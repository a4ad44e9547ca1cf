// The elements of the conversation: a model round, a tool call and a log line.
// Each gives `{element, paint()}`. An entry's `detail` holds its full texts once they are fetched.

import { dollars, h, seconds, tokens } from "./dom.js";
import { markdown, plain, showBlocks } from "./markdown.js";

const STATES = { waiting: "waiting for a slot", cancelled: "dropped" };
const LONG_CHARACTERS = 700;
const LONG_LINES = 10;

/** Where a node is in the prompt, as in "Main › Answer #3". */
export function placeOf(model, node) {
  const names = [];
  let below = null;
  for (let each = model.nodes.get(node.parent); each?.parent != null; each = model.nodes.get(each.parent)) {
    const name = each.name.replace(/^#+\s*/, "");
    if (each.kind !== "task") names.unshift(name);
    // A task and the section that it runs share a name.
    else names.splice(0, below === name ? 1 : 0, `${name} #${each.arm}`);
    below = each.kind === "section" ? name : null;
  }
  return names.join(" › ");
}

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function figures(node) {
  const used = node.input_tokens + node.output_tokens;
  return [
    node.retries && `${node.retries} ${node.retries === 1 ? "retry" : "retries"}`,
    node.end !== null && seconds(node.end - node.start),
    used && `${tokens(used)} tokens`,
    node.cost && dollars(node.cost),
  ]
    .filter(Boolean)
    .join(" · ");
}

function textOf(content) {
  return Array.isArray(content) ? content.map((part) => part.text ?? `[${part.type}]`).join("\n") : (content ?? "");
}

function message({ role, content }) {
  const text = textOf(content);
  if (role === "user" && text.length <= LONG_CHARACTERS && text.split("\n").length <= LONG_LINES) {
    return h("div", { class: "said" }, text);
  }
  const label = role === "user" ? "Long message" : "System";
  const summary = h("summary", {}, h("strong", {}, label), " ", text.slice(0, 200));
  return h("details", { class: "said" }, summary, h("div", {}, text));
}

function round(entry) {
  const { node } = entry;
  const asked = h("div", { class: "asked" });
  const who = h("strong", {});
  const facts = h("span", {});
  const reply = markdown([]);
  const note = h("p", { class: "round-note" });
  const element = h("div", { class: "round" }, asked, h("div", { class: "byline" }, who, facts), reply, note);
  let whole = null;

  function paint() {
    const { detail } = entry;
    if (whole !== Boolean(detail?.request)) {
      whole = Boolean(detail?.request);
      // Earlier replies and tool results have entries of their own.
      const sent = whole ? detail.request.messages : [{ role: "user", content: node.asked }];
      const fresh = sent.filter(({ role, content }) => content && role !== "assistant" && role !== "tool");
      asked.replaceChildren(...fresh.map(message));
    }
    element.dataset.round = node.state;
    setText(who, node.name);
    setText(facts, figures(node));
    const excerpt = node.state === "done" ? plain(node.answer) : [];
    showBlocks(reply, detail?.reply ? (detail.blocks ?? plain(detail.reply.text)) : (entry.streamed ?? excerpt));
    const calls = [...new Set(detail?.reply?.calls.map((call) => call.name))].join(", ");
    const notes = {
      failed: detail?.failure ?? node.answer,
      cancelled: "This round was dropped.",
      interrupted: "This round was interrupted.",
      done: calls && `Calls ${calls}`,
    };
    setText(note, entry.problem ?? notes[node.state] ?? "");
  }

  return { element, paint };
}

function tool(entry, onOpen) {
  const { node } = entry;
  const state = h("span", { class: "call-state" });
  const facts = h("span", { class: "call-facts" });
  const [given, label, output] = [h("pre", {}), h("div", { class: "call-label" }), h("pre", { class: "call-output" })];
  const excerpt = h("span", { class: "call-excerpt" });
  const element = h(
    "details",
    { class: "call" },
    h("summary", {}, h("strong", {}, node.name), excerpt, facts, state),
    h("div", { class: "call-body" }, h("div", { class: "call-label" }, "Arguments"), given, label, output),
  );
  element.open = Boolean(entry.open);
  element.addEventListener("toggle", () => {
    entry.open = element.open;
    onOpen(entry);
  });

  function paint() {
    const { detail } = entry;
    element.dataset.state = node.state === "cancelled" ? "dropped" : node.state;
    const held = entry.asking && node.state === "waiting";
    setText(state, held ? "waiting for approval" : (STATES[node.state] ?? node.state));
    setText(facts, figures(node));
    setText(excerpt, [node.asked, node.answer].filter(Boolean).join(" → "));
    setText(given, detail?.request ? JSON.stringify(detail.request.arguments, null, 2) : (node.asked ?? ""));
    setText(label, { done: "Result", failed: "Error" }[node.state] ?? "");
    setText(output, entry.problem ?? detail?.failure ?? detail?.reply?.text ?? node.answer ?? "");
  }

  return { element, paint };
}

function log(entry) {
  const element = h("div", { class: "log-line" }, h("span", {}, "log"), h("div", {}, entry.log.message));
  return { element, paint() {} };
}

export function createEntry(entry, onOpen) {
  if (entry.log) return log(entry);
  return entry.node.kind === "round" ? round(entry) : tool(entry, onOpen);
}
