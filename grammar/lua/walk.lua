---@meta
-- An entry's values, moving between sections, logging and JSON.

---The chain's argument string.
---@type string
args = nil

---The parsed arguments. Read-only outside the H1 pass.
---@type any
argv = nil

---The text above this block, with its placeholders filled in when it is first read.
---@type string
prose = nil

---The JSON data that this arm or task was given, in its first entry.
---@type any
item = nil

---JSON data that passes from each entry to the next in its chain.
---@type table<string, any>
var = nil

---What the language's functions raise. `tostring` and `..` give the message.
---@class promptlang.Error
---@field kind string Such as `lua`, `tool`, `store` or `cancelled`.
---@field message string What went wrong.
---@field finish_reason? string For `empty_model_reply`.
---@field reason? string For `context_exhausted`, `invalid_reply` and `store`.
---@field reply? string The text, for `invalid_reply`.
---@field name? string The tool, for `out_of_scope_tool` and `unbound_tool`.
---@field path? string For `store`.
---@field rule? string The rule that a store path breaks.
---@field anchor? string The text that `store.str_replace` looked for.
---@field count? integer How often the anchor occurs.
---@field task? string The task's id.
---@field tasks? string The ids of the live tasks, for `tasks_live`.
---@operator concat(any): string

---Read-only facts about the run. Reading a field that is absent is an error.
---@class promptlang.sys
---@field section_name string The running section's name, or the title in the H1 pass.
---@field section_count integer The number of top-level sections.
---@field id string This entry's id.
---@field taskid string The id of the task that this entry is in.
---@field execution string The host's name for the run.
---@field when string The run's start in UTC, as `2000-01-01T00:00:00Z`.
---@field index integer An arm's position from 1, or a task's `index`. Only its first entry has it.
---@field model string The id of the section's model, if there is one.
sys = {}

---Runs a chain from a section, such as `'### Grade'`, and returns its result.
---@param heading string
---@param input? string
---@return string
function call(heading, input) end

---Ends this entry and moves the walk to a sibling or a child.
---@param heading string
function jump(heading) end

---Sends one message to the host.
---@param message string|number
function log(message) end

---Logs the values, joined by tabs.
---@param ... any
function print(...) end

---Puts text in an envelope which tells a model that it is data.
---@param text string|number
---@param options? {verbatim?: boolean}
---@return string
function untrusted(text, options) end

---Reads other sections without running them.
---@class promptlang.prompt
prompt = {}

---Returns a section's text, or nil if no visible section has the heading.
---@param heading string
---@param options? {from?: "top", render?: boolean}
---@return string?
function prompt.section(heading, options) end

---Returns a list section's items, or nil if no visible section has the heading.
---@param heading string
---@param options? {from?: "top"}
---@return string[]?
function prompt.list(heading, options) end

---Converts between Lua values and JSON.
---@class promptlang.json
json = {}

---Returns JSON with sorted keys.
---@param value any
---@param options? {indent?: integer}
---@return string
function json.encode(value, options) end

---Returns the value. Bad JSON raises.
---@param text string
---@return any
function json.decode(text) end

---Marks a table, or a new one, so that it encodes as `[]` when it is empty.
---@param t? table
---@return table
function json.array(t) end
