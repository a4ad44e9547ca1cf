---@meta
-- Tools and plugins.

---@alias promptlang.ToolSpec string|promptlang.Tool|(string|promptlang.Tool)[]
---@alias promptlang.ParamType "string"|"integer"|"number"|"boolean"

---A tool of the catalog. Read-only.
---@class promptlang.Tool
---@field id string Such as `crm/lookup`.
---@field description string What the model is told.
---@field plugin string Its plugin's name.

---An installed plugin. Read-only.
---@class promptlang.Plugin
---@field name string Its local name.
---@field tools promptlang.Tool[] Its tools.

---Offers tools to the model, and calls them.
---@class promptlang.tools
---@field calls table<string, integer> How often this entry has called each tool, by id or alias.
tools = {}

---Offers tools to the model for the rest of this entry.
---@param spec promptlang.ToolSpec
---@param description? string
function tools.offer(spec, description) end

---Offers tools from now on, in every section and task.
---@param spec promptlang.ToolSpec
---@param description? string
function tools.always_offer(spec, description) end

---Offers a Lua function as a tool for the rest of this entry.
---@param alias string
---@param description string
---@param params table<string, promptlang.ParamType|[promptlang.ParamType, string]>
---@param handler fun(arguments: table<string, any>): any
function tools.offer_local(alias, description, params, handler) end

---Lets the model start tasks at these headings, or at any visible section.
---@param targets? string[]
function tools.allow_tasks(targets) end

---Runs one tool, offered or not, and returns its result.
---@param tool string|promptlang.Tool
---@param arguments? table
---@param options? {raw?: boolean}
---@return any
function tools.call(tool, arguments, options) end

---Returns a tool of the catalog, or nil.
---@param id string
---@return promptlang.Tool?
function tools.get(id) end

---Returns the tools of the declared plugins, sorted by id.
---@return promptlang.Tool[]
function tools.required() end

---Returns the tools of the other plugins, sorted by id.
---@return promptlang.Tool[]
function tools.extras() end

---Looks up the installed plugins.
---@class promptlang.plugins
plugins = {}

---Returns a plugin, or nil.
---@param name string
---@return promptlang.Plugin?
function plugins.get(name) end

---Returns the declared plugins, sorted by name.
---@return promptlang.Plugin[]
function plugins.required() end

---Returns the other plugins, sorted by name.
---@return promptlang.Plugin[]
function plugins.extras() end

---Only in a prompt that declares the plugin `user-input`.
---@class promptlang.input
input = {}

---Asks the operator, and returns the answer.
---@param question? string
---@return string
function input.ask(question) end
