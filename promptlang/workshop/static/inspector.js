// The chosen item of the timeline: its figures, its exact request, its reply and its line in the prompt.

import { get } from "./api.js";
import { dollars, h, seconds, sourceView, tokens } from "./dom.js";

const KINDS = { run: "Run", section: "Section", task: "Task", round: "Model round", tool: "Tool call" };
const CONTEXT_LINES = 3;
const PREVIEW_CHARACTERS = 120;
// An arrow key held down passes many items, and only the one that it rests on is fetched.
const SETTLE_MILLISECONDS = 60;

export function nameOf(node) {
  return node.kind === "task" ? `${node.name} ${node.arm}` : node.name || KINDS[node.kind];
}

export function stateOf(node) {
  return node.state === "cancelled" && ["round", "tool"].includes(node.kind) ? "dropped" : node.state;
}

/** Dollars, with a plus if some replies had no price, or nothing if none had one. */
export function costOf(node) {
  return node.cost ? dollars(node.cost) + (node.unpriced ? "+" : "") : "";
}

export function createInspector(model) {
  const heading = h("header", { class: "insp-heading" });
  const figures = h("div");
  const exchange = h("div");
  const place = h("div");
  const element = h("section", { class: "insp", "aria-label": "Inspector", tabindex: "0" },
    heading, figures, exchange, place);
  let shown = {};
  let source = null;
  let timer = null;

  function show(id, now) {
    const node = model.nodes.get(id);
    const facts = factsOf(node, model.nodes.get(0).start, now);
    const line = node.kind === "run" ? model.run.line : node.line;
    const before = shown;
    const moved = id !== before.id;
    shown = { id, line, state: node.state, facts: JSON.stringify(facts) };
    if (shown.facts !== before.facts) figures.replaceChildren(factList(facts));
    if (moved) {
      element.scrollTop = 0;
      exchange.replaceChildren();
    }
    if (moved || line !== before.line) showLine(id, line);
    if (!moved && node.state === before.state) return;
    heading.dataset.kind = node.kind;
    heading.dataset.phase = node.state;
    heading.replaceChildren(
      h("p", {}, h("span", { class: "tl-mark" }), KINDS[node.kind], h("span", { class: "tl-flag" }, stateOf(node))),
      h("h2", {}, nameOf(node)));
    clearTimeout(timer);
    if (node.kind === "round" || node.kind === "tool") timer = setTimeout(load, SETTLE_MILLISECONDS, node, node.state);
    else exchange.replaceChildren(...outcome(node, model.run));
  }

  async function load(node, state) {
    const parts = await get(`/api/runs/${model.id}/nodes/${node.id}`).then(
      (detail) => [...request(detail.request), ...reply(detail, node)],
      (error) => [problem(error.message)]);
    if (shown.id === node.id && shown.state === state) exchange.replaceChildren(...parts);
  }

  async function showLine(id, line) {
    place.replaceChildren();
    if (!line) return;
    source ??= get(`/api/runs/${model.id}/source`).then((reply) => sourceView(reply.source));
    const view = await source.then(
      (whole) => excerpt(whole, line),
      (error) => {
        source = null;
        return problem(error.message);
      });
    if (shown.id === id) place.replaceChildren(h("h3", {}, `Line ${line} of the prompt`), view);
  }

  function reset() {
    shown = {};
    source = null;
  }

  return { element, show, reset };
}

function factsOf(node, origin, now) {
  const whole = node.kind !== "round" && node.kind !== "tool";
  const used = node.input_tokens + node.output_tokens;
  return [
    ["Started", node.kind !== "run" && `+${seconds(node.start - origin)}`],
    [node.state === "waiting" ? "Waiting" : "Time", seconds(Math.max(0, (node.end ?? now) - node.start))],
    ["Rounds", whole && node.rounds],
    ["Tool calls", whole && node.tool_calls],
    ["Retries", node.retries],
    ["Tokens in", used && tokens(node.input_tokens)],
    ["Tokens out", used && tokens(node.output_tokens)],
    ["Cost", costOf(node) || (node.unpriced && "no price")],
  ].filter(([, value]) => value);
}

function factList(facts) {
  return h("dl", { class: "insp-facts" },
    ...facts.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, String(value)))));
}

function outcome(node, run) {
  const text = node.kind === "run" ? (run.error ?? run.result ?? node.answer) : node.answer;
  const parts = text ? [h("h3", {}, node.state === "done" ? "Result" : "Reason"), block(text, node.state === "failed")] : [];
  if (node.kind === "run") parts.push(note("Choose a round or a tool call to see its request and its reply."));
  return parts;
}

function request(sent) {
  if (!sent) return [];
  if (!sent.messages) return [h("h3", {}, "Request"), block(json(sent.arguments))];
  const { messages, tools, schema } = sent;
  const settings = ["model", "temperature", "max_tokens"].filter((name) => sent[name] != null);
  return [
    h("h3", {}, "Request"),
    note(settings.map((name) => `${name}: ${sent[name]}`).join(" · ")),
    // Only the last message starts open, so that the reply is in sight.
    ...messages.map((message, i) => fold(
      [[message.role, message.tool_call_id].filter(Boolean).join(" · "), preview(message)],
      () => said(message.content, message.tool_calls),
      i === messages.length - 1)),
    tools?.length > 0 && fold(`Tools offered (${tools.length})`, () => [block(json(tools))]),
    schema && fold("Reply schema", () => [block(json(schema))]),
    fold("Request as JSON", () => [block(json(sent))]),
  ].filter(Boolean);
}

function reply({ reply, failure }, node) {
  if (failure) return [h("h3", {}, "Failure"), block(failure, true)];
  const title = h("h3", {}, "Reply");
  if (!reply) return [title, note(node.end === null ? "No reply yet." : `It was ${stateOf(node)} before a reply came.`)];
  const ending = reply.finish_reason ? [note(`finish_reason: ${reply.finish_reason}`)] : [];
  return [title, ...said(reply.text, reply.calls), ...ending];
}

function preview({ content, tool_calls }) {
  const text = content ? json(content) : (tool_calls ?? []).map((call) => call.name).join(", ");
  return h("span", { class: "insp-preview" }, text.slice(0, PREVIEW_CHARACTERS));
}

function said(content, calls) {
  const parts = content ? [block(json(content))] : [];
  for (const call of calls ?? []) parts.push(block(`${call.name}(${json(call.arguments)})`));
  return parts.length ? parts : [note("Empty.")];
}

/** A fold whose content is built when it is first opened, since a request can be megabytes long. */
function fold(title, build, open = false) {
  const details = h("details", { class: "insp-fold" }, h("summary", {}, title));
  const fill = () => details.open && details.childElementCount === 1 && details.append(...build());
  details.open = open;
  details.addEventListener("toggle", fill);
  fill();
  return details;
}

function excerpt(whole, line) {
  const near = [...whole.children].slice(Math.max(0, line - 1 - CONTEXT_LINES), line + CONTEXT_LINES);
  const view = h("div", { class: "source insp-source" }, near.map((row) => row.cloneNode(true)));
  view.querySelector(`[data-line="${line}"]`)?.classList.add("highlighted");
  return view;
}

const json = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
const block = (text, bad) => h("pre", { class: bad ? "insp-text insp-bad" : "insp-text" }, json(text));
const note = (text) => h("p", { class: "insp-note" }, text);
const problem = (text) => h("p", { class: "insp-text insp-bad", role: "alert" }, text);
