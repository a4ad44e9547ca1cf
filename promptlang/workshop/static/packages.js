// The installed packages, with their descriptions and tools.

import { h } from "./dom.js";
import { pageHeader, showPage } from "./page.js";

const KINDS = { Native: "built in", Linked: "built in", EntryPoint: "Python package" };

const toolEntry = ({ id, description }) => [h("dt", null, h("code", null, id)), h("dd", null, description)];

const installEntry = ({ name, problem, tools }) =>
  h(
    "div",
    { class: "install" },
    h("h3", null, h("span", { class: "muted" }, "Installed as "), h("code", null, name)),
    problem && h("p", { class: "notice tone-warn" }, problem),
    tools.length > 0 && h("dl", null, tools.map(toolEntry)),
  );

const packageCard = ({ name, kind, description, installs }) =>
  h(
    "section",
    { class: "card package" },
    h("header", null, h("h2", null, name), kind && h("span", { class: "badge" }, KINDS[kind] ?? kind), h("p", null, description)),
    installs.map(installEntry),
  );

export const showPackages = (container) =>
  showPage(container, "/api/packages", "packages", ({ packages }) => [
    pageHeader("Packages", "What is installed, and the tools that prompts can call."),
    packages.length ? packages.map(packageCard) : h("p", { class: "card empty" }, "No packages are installed."),
  ]);
