---@meta
-- Models and conversations.

---@alias promptlang.Part {type: "text", text: string}|{type: "image_url", image_url: {url: string}}
---@alias promptlang.Content string|promptlang.Part[]
---@alias promptlang.Compactor fun(reason: "precheck"|"provider")
---@alias promptlang.InferOptions {schema?: table|string, retries?: integer, system?: string}
---@alias promptlang.LoopOptions {schema?: table|string, retries?: integer, max_rounds?: integer, compactor?: promptlang.Compactor, recover?: boolean, finish?: boolean}|promptlang.Compactor

---A call that the model made.
---@class promptlang.ToolCall
---@field id string Unique in its list.
---@field name string The tool's wire name.
---@field arguments? table<string, any> The call's arguments.

---One message.
---@class promptlang.Record
---@field role "system"|"user"|"assistant"|"tool" Who speaks.
---@field content promptlang.Content The text, or its parts.
---@field tool_calls? promptlang.ToolCall[] The calls of an assistant record.
---@field tool_call_id? string The call that a tool record answers.
---@field provider_data? any What a provider needs back unchanged. Only `records` shows it.

---A conversation. The methods that edit it return it, so they chain.
---@class promptlang.MessageList
---@field [integer] promptlang.Record
---@operator len: integer
local MessageList = {}

---Appends a system record. These must come before all others.
---@param content promptlang.Content
---@return promptlang.MessageList
function MessageList:system(content) end

---Appends a user record.
---@param content promptlang.Content
---@return promptlang.MessageList
function MessageList:user(content) end

---Appends an assistant record.
---@param content promptlang.Content
---@param tool_calls? promptlang.ToolCall[]
---@return promptlang.MessageList
function MessageList:assistant(content, tool_calls) end

---Appends the answer to a tool call.
---@param content promptlang.Content
---@param tool_call_id string
---@return promptlang.MessageList
function MessageList:tool(content, tool_call_id) end

---Appends a copy of a record.
---@param record promptlang.Record
---@return promptlang.MessageList
function MessageList:append(record) end

---Puts records in place of an inclusive range. With none, it deletes.
---@param first integer
---@param last integer
---@param ... promptlang.Record
---@return promptlang.MessageList
function MessageList:replace(first, last, ...) end

---Returns the list as plain data, which `var` can hold.
---@return promptlang.Record[]
function MessageList:records() end

---A role's model and the options for its rounds. Read-only.
---@class promptlang.ModelHandle
---@field name string The role's label.
---@field label string The role's label.
---@field description string The role's description, or else the model's.
---@field capabilities string[] The role's keywords.
---@field model_id string The model's id.
---@field provider? string The model's provider.
---@field context? integer The model's window, in tokens.
---@field thinking? boolean What the role's keywords ask for.
---@field temperature? number The option given to `models.use`.
---@field max_tokens? integer The option given to `models.use`.
local ModelHandle = {}

---Asks this model one question, with no history or tools.
---@param prompt string
---@param options? promptlang.InferOptions
---@return any reply Its text, or with `schema` its data.
function ModelHandle:infer(prompt, options) end

---Runs `models.loop` on this model.
---@param list promptlang.MessageList
---@param options? promptlang.LoopOptions
---@return any reply Nil, or with `schema` the reply's data.
function ModelHandle:loop(list, options) end

---Chooses and asks models.
---@class promptlang.models
models = {}

---Asks the section's model one question, with no history or tools.
---@param prompt string
---@param options? promptlang.InferOptions
---@return any reply Its text, or with `schema` its data.
function models.infer(prompt, options) end

---Runs rounds with the offered tools until the model replies with text, and appends them to the list.
---@param list promptlang.MessageList
---@param options? promptlang.LoopOptions
---@return any reply Nil, or with `schema` the reply's data.
function models.loop(list, options) end

---Selects a role for the rest of this entry.
---@param label string
---@param options? {temperature?: number, max_tokens?: integer}
---@return promptlang.ModelHandle
function models.use(label, options) end

---Sets the role for the whole run, wherever none is selected.
---@param label string
---@return promptlang.ModelHandle
function models.default(label) end

---Returns a role's handle, and selects nothing.
---@param label string
---@return promptlang.ModelHandle
function models.get(label) end

---Makes conversations.
---@class promptlang.messages
messages = {}

---Returns a new list, empty or with copies of the records.
---@param records? promptlang.Record[]
---@return promptlang.MessageList
function messages.new(records) end

---What a loop can do when its request is too large.
---@class promptlang.compactors
compactors = {}

---Raises `context_exhausted`. It is the default compactor.
---@param reason "precheck"|"provider"
function compactors.fail(reason) end

---Drops the list's oldest exchanges until the request fits.
---@param reason "precheck"|"provider"
function compactors.trim(reason) end
