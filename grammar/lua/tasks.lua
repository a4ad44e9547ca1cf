---@meta
-- Fanout and tasks.

---@alias promptlang.TaskRef promptlang.Task|string

---A task's handle, which `var` can hold.
---@class promptlang.Task
---@field task string The task's id.

---The result of one arm of a fanout. Read-only.
---@class promptlang.Arm
---@field text string The arm's result, or `""` if it had none or failed.
---@field item any The member.
---@field ok boolean Whether the arm succeeded.
---@field error? promptlang.Error A failure that was kept.
---@field exhausted boolean Whether the arm ended at the round cap.

---How a task ended.
---@class promptlang.Joined
---@field task string The task's id.
---@field ok boolean Whether it succeeded.
---@field result string|promptlang.Error Its text, or its error value.

---Where a task stands.
---@class promptlang.Status
---@field target string The name of the section that it starts at.
---@field section? string The name of the section that it is in.
---@field origin "author"|"model" Who started it.
---@field state "running"|"done"|"cancelled"|"abandoned" A queued task is `running`, and a failed one is `done`.
---@field ok? boolean Nil while it is live, then whether it succeeded.
---@field blocked? "queued"|"chat"|"tool_call"|"store"|"tasks"|"call" What it waits for.
---@field turns integer The model rounds that it has completed.
---@field tasks string[] The ids of its own live tasks.
---@field depth integer How deep it is nested, from 1.
---@field note? string Its latest note.

---Runs sections side by side.
---@class promptlang.tasks
tasks = {}

---Runs a section once for each member, and returns the results in member order.
---@param worker string
---@param collection table
---@param options? {on_error?: "fail"|"keep", concurrency?: integer, allow_empty?: boolean}
---@return promptlang.Arm[]
function tasks.fanout(worker, collection, options) end

---Starts a task at a section. Join or cancel it before this chain ends.
---@param target string
---@param options? {input?: string, item?: any, index?: integer}
---@return promptlang.Task
function tasks.spawn(target, options) end

---Waits for every task. After a timeout, those that have not ended are nil in the results.
---@param set promptlang.TaskRef[]
---@param options? {timeout?: number}
---@return promptlang.Joined[] results
---@return boolean timed_out
function tasks.join(set, options) end

---Waits for the first task to end. Returns nil after a timeout.
---@param set promptlang.TaskRef[]
---@param options? {timeout?: number}
---@return promptlang.Task? task
---@return boolean? ok
---@return string|promptlang.Error|nil result
function tasks.join_any(set, options) end

---Returns whether a task has ended, without waiting.
---@param task promptlang.TaskRef
---@return boolean
function tasks.ready(task) end

---Returns this chain's live tasks, in spawn order.
---@param filter? {origin?: "author"|"model"}
---@return promptlang.Task[]
function tasks.pending(filter) end

---Returns where a task stands.
---@param task promptlang.TaskRef
---@return promptlang.Status
function tasks.status(task) end

---Sets the note of the task that this code is in.
---@param text string
function tasks.note(text) end

---Stops a live task. Its store writes stay.
---@param task promptlang.TaskRef
function tasks.cancel(task) end

---Limits the tasks running below this chain, and returns the limit in force.
---@param limit? integer
---@return integer
function tasks.concurrency(limit) end
