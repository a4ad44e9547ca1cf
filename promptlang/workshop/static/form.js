// The form that starts a run, made from a prompt's declared arguments and input file.

import { post } from "./api.js";
import { h, redraw } from "./dom.js";
import { runLink } from "./page.js";

// Neither key can be an argument's name, which starts with a letter.
const [PROSE, INPUT] = ["_prose", "_input"];

/** What was typed, by prompt and field. It outlives a save of the file and a visit to a run. */
const drafts = new Map();

function parseJson(text) {
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new Error(`This is not JSON: ${error.message}`);
  }
}

/** The value that `text` means as `type`; throws an Error that says what to type instead. */
function parse(text, type) {
  const expect = (value, fits, message) => {
    if (!fits(value)) throw new Error(message);
    return value;
  };
  const number = /^\s*[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?\s*$/i.test(text) ? Number(text) : NaN;
  switch (type) {
    case "boolean":
      return text === "true";
    case "integer":
      expect(number, Number.isInteger, "Enter a whole number.");
      return expect(number, Number.isSafeInteger, "This number is too large for the browser to send exactly.");
    case "number":
      return expect(number, Number.isFinite, "Enter a number.");
    case "array":
      expect(parseJson(text), Array.isArray, 'Enter a JSON array, such as ["a", "b"].');
      return { json: text };
    case "object":
      expect(parseJson(text), (value) => value instanceof Object && !Array.isArray(value), 'Enter a JSON object, such as {"a": 1}.');
      return { json: text };
    default:
      return text;
  }
}

/** The argument string. Arrays and objects go as typed, since JavaScript would round their large numbers. */
function argumentText(args) {
  const given = Object.entries(args).filter(([, value]) => value !== undefined);
  return `{${given.map(([name, value]) => `${JSON.stringify(name)}:${value.json ?? JSON.stringify(value)}`).join(",")}}`;
}

function control({ type, default: fallback }) {
  const shown = fallback == null ? null : type === "string" ? fallback : JSON.stringify(fallback);
  if (type === "boolean") {
    const unset = h("option", { value: "" }, shown ? `Default (${shown})` : "Not set");
    return h("select", null, unset, h("option", null, "true"), h("option", null, "false"));
  }
  if (type === "integer" || type === "number") return h("input", { placeholder: shown, autocomplete: "off" });
  const json = { array: "[ ]", object: "{ }" }[type];
  return h("textarea", { rows: 2, placeholder: shown ?? json, class: json && "code", spellcheck: "false" });
}

/** A labelled control. `read()` gives undefined if it is empty, and shows and throws what is wrong. */
function field(draft, key, label, declared) {
  const { type, optional, description } = declared;
  const id = `field-${key}`;
  const need = declared.default != null ? "has a default" : optional ? "optional" : "required";
  const input = control(declared);
  const problem = h("p", { class: "field-problem", id: `${id}-problem` });
  const complain = (message) => {
    problem.textContent = message;
    input.ariaInvalid = message ? "true" : null;
  };
  const keep = () => {
    draft.set(key, input.value);
    complain("");
  };
  Object.assign(input, { id, name: key, value: draft.get(key) ?? "", ariaRequired: need === "required", oninput: keep });
  input.dataset.key = key;
  input.setAttribute("aria-describedby", `${id}-help ${id}-problem`);
  const element = h(
    "div",
    { class: "field" },
    h("div", { class: "field-label" }, h("label", { for: id }, label), h("span", null, `${declared.kind ?? type} · ${need}`)),
    h("p", { class: "field-help", id: `${id}-help` }, description),
    input,
    problem,
  );
  function read() {
    try {
      if (input.value) return parse(input.value, type);
      if (need === "required") throw new Error("The prompt needs a value here.");
    } catch (error) {
      complain(error.message);
      throw error;
    }
  }
  function fill(text) {
    input.value = text;
    keep();
  }
  return { key, element, input, read, fill, complain };
}

function inputField(draft, { path, description }) {
  const made = field(draft, INPUT, path, { type: "string", kind: "input file", optional: true, description });
  const picker = h("input", { type: "file", hidden: true });
  picker.onchange = async () => {
    const [file] = picker.files;
    try {
      made.fill(new TextDecoder("utf-8", { fatal: true }).decode(await file.arrayBuffer()));
    } catch {
      made.complain(`${file.name} cannot be read as UTF-8 text.`);
    }
    picker.value = "";
  };
  made.input.classList.add("code", "tall");
  made.element.append(picker, h("button", { type: "button", class: "small", onclick: () => picker.click() }, "Load a file…"));
  return made;
}

export function createForm(path) {
  if (!drafts.has(path)) drafts.set(path, new Map());
  const draft = drafts.get(path);
  const list = h("div", { class: "fields" });
  const refusal = h("p", { class: "notice", role: "alert" });
  const button = h("button", { class: "primary" }, "Run");
  let [fields, declarations, starting] = [[], null, false];

  async function submit(event) {
    event.preventDefault();
    if (starting || button.disabled) return;
    refusal.textContent = "";
    const values = {};
    const wrong = fields.filter(({ key, read }) => {
      try {
        values[key] = read();
        return false;
      } catch {
        return true;
      }
    });
    if (wrong.length) return wrong[0].input.focus();
    const { [PROSE]: prose = "", [INPUT]: input = null, ...args } = values;
    starting = true;
    try {
      const { id } = await post("/api/runs", { path, args: PROSE in values ? prose : argumentText(args), input });
      location.hash = runLink(id);
    } catch (error) {
      refusal.textContent = error.message;
    }
    starting = false;
  }

  const element = h(
    "form",
    {
      class: "card run-form",
      "aria-label": "Arguments",
      onsubmit: submit,
      onkeydown: (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && submit(event),
    },
    h("h2", { class: "eyebrow" }, "Arguments"),
    list,
    refusal,
    h("div", { class: "form-actions" }, button, h("kbd", null, /Mac/.test(navigator.platform) ? "⌘ Enter" : "Ctrl+Enter")),
  );

  function update({ args, input, error }) {
    button.disabled = Boolean(error);
    refusal.textContent = error ? "Fix the error in the file to run it." : "";
    // A file that is broken in mid-edit declares nothing, so the fields stay as they were.
    const next = JSON.stringify([args, input]);
    if (error || next === declarations) return;
    declarations = next;
    fields = args
      ? Object.entries(args).map(([name, declared]) => field(draft, name, name, declared))
      : [field(draft, PROSE, "prose", { type: "string", optional: true, description: "Free text for the prompt." })];
    if (input) fields.push(inputField(draft, input));
    redraw(list, fields.length ? fields.map((made) => made.element) : h("span", { class: "muted" }, "This prompt takes none."));
  }

  return { element, update };
}
