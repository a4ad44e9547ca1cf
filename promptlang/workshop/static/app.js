// The page's entry: the sidebar, the routes and the connection to the server.

import { connection, listen } from "./api.js";
import { count, h, redraw } from "./dom.js";
import { showPackages } from "./packages.js";
import { changes, follow, pageHeader, promptLink, showPage } from "./page.js";
import { showPrompt } from "./prompt.js";
import { showRun } from "./run.js";
import { showRuns } from "./runs.js";

const [sidebar, view, offline, skip] = ["sidebar", "view", "offline", "skip"].map((id) => document.getElementById(id));

function promptBadge({ error, findings }) {
  if (error) return h("span", { class: "badge tone-bad" }, "error");
  return findings > 0 && h("span", { class: "badge tone-warn", role: "img", "aria-label": count(findings, "finding") }, findings);
}

function drawSidebar({ folder, prompts }) {
  const link = (href, label, badge) =>
    h("a", { href, "data-key": href }, h("span", { class: "clipped", title: label }, label), badge);
  redraw(
    sidebar,
    h("div", { class: "brand" }, h("img", { src: "/static/icon.svg", alt: "", width: 22, height: 22 }), h("strong", null, "promptlang"), h("span", { class: "muted" }, "workshop")),
    link("#/", "Overview"),
    link("#/runs", "Runs"),
    link("#/packages", "Packages"),
    h("h2", { class: "eyebrow" }, "Prompts"),
    h("ul", null, prompts.map((prompt) => h("li", null, link(promptLink(prompt.path), prompt.path, promptBadge(prompt))))),
    folder && h("div", { class: "folder clipped", title: folder }, `${folder.split(/[\\/]/).at(-1)}/`),
  );
  markCurrent();
}

function markCurrent() {
  const here = location.hash.startsWith("#/runs") ? "#/runs" : location.hash || "#/";
  for (const link of sidebar.querySelectorAll("a")) link.ariaCurrent = link.hash === here ? "page" : null;
}

const FIRST_PROMPT = "---\nname: hello\ndescription: Says hello.\npromptlang: 0\n---\n# Hello\n\n```lua\nreturn 'Hello!'\n```";

function overview({ folder, prompts }) {
  const card = (prompt) =>
    h(
      "a",
      { class: "card prompt-card", href: promptLink(prompt.path), "data-key": prompt.path },
      h("h2", null, prompt.name ?? prompt.path, promptBadge(prompt)),
      h("p", null, prompt.error ? "This prompt cannot run. Open it to see why." : prompt.description),
      h("code", null, prompt.path),
    );
  return [
    pageHeader("Overview", `${count(prompts.length, "prompt")} in ${folder}`),
    prompts.length
      ? h("div", { class: "prompt-cards" }, prompts.map(card))
      : h("div", { class: "card first-prompt" }, h("p", null, "Save this in the folder as ", h("code", null, "hello.md"), " and it will appear here."), h("pre", null, FIRST_PROMPT)),
  ];
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // a typed address with a bare % means just that
  }
}

let leave = null;

function route() {
  leave?.();
  view.replaceChildren();
  view.scrollTop = 0;
  const [, section, rest] = /^#\/(\w+)\/?(.*)/.exec(location.hash) ?? [];
  const name = rest && decoded(rest);
  const show = (title, open) => {
    document.title = `${title} · promptlang`;
    leave = open(view, name);
  };
  if (section === "prompts" && name) show(name, showPrompt);
  else if (section === "runs" && name) show("Run", showRun);
  else if (section === "runs") show("Runs", showRuns);
  else if (section === "packages") show("Packages", showPackages);
  else show("Overview", () => showPage(view, "/api/prompts", "prompts", overview));
  markCurrent();
}

let disconnect = null;

// Browsers allow six connections to a host, so a hidden tab gives this one up and catches up later.
function connect() {
  disconnect?.();
  if (document.hidden) return;
  const prompts = () => changes.dispatchEvent(new Event("prompts"));
  const runs = () => changes.dispatchEvent(new Event("runs"));
  disconnect = listen("/api/events", {
    prompts,
    runs,
    open() {
      offline.hidden = true;
      prompts();
      runs();
    },
    error: () => (offline.hidden = false),
  });
}

connection.addEventListener("lost", () => (offline.hidden = false));
connection.addEventListener("found", () => (offline.hidden = true));
document.addEventListener("visibilitychange", connect);
skip.addEventListener("click", () => view.focus());
addEventListener("hashchange", () => {
  route();
  if (!view.contains(document.activeElement)) view.focus();
});

const drawBareSidebar = () => drawSidebar({ prompts: [] });
drawBareSidebar();
follow("/api/prompts", "prompts", drawSidebar, drawBareSidebar);
route();
connect();
