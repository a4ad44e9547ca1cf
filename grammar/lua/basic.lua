---@meta
-- The basic functions that the sandbox has. The server's own set is off, since it has `load`, `rawget` and others.

---This entry's globals.
---@type table
_G = nil

---The version of Lua.
---@type string
_VERSION = nil

---Raises the message if the value is false or nil, and otherwise returns its arguments.
---@generic T
---@param value? T
---@param message? any
---@param ... any
---@return T
---@return any ...
function assert(value, message, ...) end

---Raises a value. An error value is raised as if it had never been caught.
---@param value any
---@param level? integer
function error(value, level) end

---Returns a value's metatable, or its `__metatable` field.
---@param value any
---@return any
function getmetatable(value) end

---Sets a table's metatable. `__gc` is refused.
---@param t table
---@param metatable? table
---@return table
function setmetatable(t, metatable) end

---Iterates from 1 up to the first nil.
---@generic V
---@param list V[]
---@return fun(list: V[], i?: integer): integer, V
---@return V[]
---@return integer
function ipairs(list) end

---Iterates in a fixed order: the array part, booleans, numbers, then strings.
---@generic K, V
---@param t table<K, V>
---@return fun(t: table<K, V>, key?: K): K, V
---@return table<K, V>
function pairs(t) end

---Returns the entry after a key, in the order of `pairs`.
---@generic K, V
---@param t table<K, V>
---@param key? K
---@return K?
---@return V?
function next(t, key) end

---Calls a function and catches its error. The function may wait.
---@param f function
---@param ... any
---@return boolean ok
---@return any result
---@return any ...
function pcall(f, ...) end

---Like `pcall`, but passes the error to a handler, which may not wait.
---@param f function
---@param handler function
---@param ... any
---@return boolean ok
---@return any result
---@return any ...
function xpcall(f, handler, ...) end

---Returns the arguments from a position on, or their number.
---@param index integer|"#"
---@param ... any
---@return any ...
function select(index, ...) end

---Converts to a number, or gives nil.
---@param value any
---@param base? integer
---@return number?
function tonumber(value, base) end

---Converts to a string.
---@param value any
---@return string
function tostring(value) end

---Names a value's type.
---@param value any
---@return "nil"|"boolean"|"number"|"string"|"table"|"function"|"userdata"
function type(value) end
