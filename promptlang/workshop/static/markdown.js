// Turns the server's parsed Markdown, a tree of `string | [tag, attributes, ...children]`, into elements.

// The server already keeps to these. Checking again means that one slip there cannot put script on the page.
const TAGS = new Set(
  "p h1 h2 h3 h4 h5 h6 blockquote ul ol li pre code em strong s del a hr br table thead tbody tr th td".split(" "),
);
const LINK = /^(https?:\/\/|mailto:)/i;

const shown = new WeakMap();

function build(block) {
  if (typeof block === "string") return document.createTextNode(block);
  const [tag, attributes, ...children] = block;
  const element = document.createElement(TAGS.has(tag) ? tag : "span");
  if (tag === "a" && LINK.test(attributes.href)) {
    const { href } = attributes;
    Object.assign(element, { href, title: href, target: "_blank", rel: "noopener noreferrer" });
  }
  if (tag === "ol" && attributes.start !== undefined) element.start = Number(attributes.start);
  for (const child of children) element.append(build(child));
  return element;
}

/** Show `blocks` in `element`. Leading blocks that are unchanged stay, so a selection survives streaming. */
export function showBlocks(element, blocks) {
  const before = shown.get(element) ?? [];
  const after = blocks.map((block) => JSON.stringify(block));
  let same = 0;
  while (same < after.length && before[same] === after[same]) same++;
  while (element.childNodes.length > same) element.lastChild.remove();
  for (const block of blocks.slice(same)) element.append(build(block));
  shown.set(element, after);
}

/** Blocks that show `text` as it is. */
export function plain(text) {
  return text ? [["p", {}, text]] : [];
}

export function markdown(blocks) {
  const element = document.createElement("div");
  element.className = "markdown";
  showBlocks(element, blocks);
  return element;
}
