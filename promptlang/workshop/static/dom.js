// Builds elements without parsing markup, and formats figures and source for every view.

/**
 * An element. `onclick` and the like are listeners, `style` and `dataset` are objects, and null or
 * false leaves an attribute or child out. Strings become text, never markup.
 */
export function h(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value == null) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2).toLowerCase(), value);
    else if (name === "style" || name === "dataset") Object.assign(element[name], value);
    else if (name.startsWith("aria-")) element.setAttribute(name, value);
    else if (value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity)) {
    if (child != null && child !== false) element.append(child);
  }
  return element;
}

const UNKNOWN = "–";

export function seconds(n) {
  if (n == null) return UNKNOWN;
  if (n < 0.9995) return `${Math.round(n * 1000)} ms`;
  if (n < 59.95) return `${n.toFixed(1)} s`;
  const whole = Math.round(n);
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return `${Math.floor(whole / 3600)} h ${Math.floor((whole % 3600) / 60)} min`;
}

const grouped = new Intl.NumberFormat("en");

export const tokens = (n) => (n == null ? UNKNOWN : grouped.format(n));

export function dollars(n) {
  if (n == null) return UNKNOWN;
  if (n > 0 && n < 0.0001) return "<$0.0001";
  return `$${n.toFixed(n > 0 && n < 1 ? 4 : 2)}`;
}

export const count = (n, noun) => `${grouped.format(n)} ${noun}${n === 1 ? "" : "s"}`;

const LUA = new RegExp(
  [
    /(?<comment>--.*)/,
    /(?<string>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')/,
    /\b(?<literal>\d[\w.]*|true|false|nil)\b/,
    /\b(?<keyword>and|break|do|else|elseif|end|for|function|goto|if|in|local|not|or|repeat|return|then|until|while)\b/,
  ]
    .map((part) => part.source)
    .join("|"),
  "g",
);
const MARKS = { lua: LUA, prose: /(?<slot>\{\{[^{}]*\}\})/g, frontmatter: /^(?<key>\s*[\w-]+:)/g };

function coloured(text, kind) {
  if (!MARKS[kind]) return text;
  const parts = [];
  let end = 0;
  for (const match of text.matchAll(MARKS[kind])) {
    const token = Object.keys(match.groups).find((name) => match.groups[name]);
    parts.push(text.slice(end, match.index), h("span", { class: `token-${token}` }, match[0]));
    end = match.index + match[0].length;
  }
  return [parts, text.slice(end)];
}

/** What each line is, for colour alone: the server's parser decides what a prompt means. */
function lineKinds(lines) {
  const frontmatterEnd = lines[0].trimEnd() === "---" ? lines.findIndex((line, i) => i && line.trimEnd() === "---") : -1;
  let fence = null;
  return lines.map((line, index) => {
    if (index <= frontmatterEnd) return "frontmatter";
    const [, marker, info] = /^ {0,3}(`{3,}|~{3,})(.*)/.exec(line) ?? [];
    if (fence) {
      const { lua } = fence;
      if (!marker?.startsWith(fence.marker) || info.trim()) return lua ? "lua" : "prose";
      fence = null;
      return lua ? "fence" : "prose";
    }
    if (!marker) return /^#{1,6}\s/.test(line) ? "heading" : "prose";
    fence = { marker, lua: /^lua\b/.test(info) };
    return fence.lua ? "fence" : "prose";
  });
}

/** A prompt's numbered lines, each a `[data-line]`; the highlighted one has the class `highlighted`. */
export function sourceView(source, highlightedLine) {
  const lines = source.replace(/^\uFEFF/, "").replace(/\r?\n$/, "").split(/\r\n?|\n/);
  const rows = lineKinds(lines).map((kind, index) =>
    h(
      "div",
      { class: `source-line source-${kind}${index + 1 === highlightedLine ? " highlighted" : ""}`, "data-line": index + 1 },
      h("span", null, coloured(lines[index], kind)),
    ),
  );
  return h("div", { class: "source" }, rows);
}

/** Replaces the children, and gives focus back to the element with the same `data-key`. */
export function redraw(parent, ...children) {
  const key = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  parent.replaceChildren(...h("div", null, children).childNodes);
  if (key) parent.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}
