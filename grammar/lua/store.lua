---@meta
-- The run's files.

---The UTF-8 text files that all the run's chains share.
---@class promptlang.store
store = {}

---Creates or replaces a file.
---@param path string
---@param contents string
function store.write(path, contents) end

---Adds to the end of a file, and creates it if need be.
---@param path string
---@param contents string
function store.append(path, contents) end

---Returns a file, or an inclusive range of its lines.
---@param path string
---@param first? integer
---@param last? integer
---@return string
function store.read(path, first, last) end

---Returns lines, each as `N| text`.
---@param path string
---@param first? integer
---@param last? integer
---@return string
function store.read_numbered(path, first, last) end

---Replaces plain text that occurs exactly once.
---@param path string
---@param old string
---@param new string
function store.str_replace(path, old, new) end

---Removes a file or an empty directory, if it is there.
---@param path string
function store.delete(path) end

---Returns whether a file or directory is there.
---@param path string
---@return boolean
function store.exists(path) end

---Returns the sorted paths that match a pattern with `*` and `**`.
---@param pattern string
---@return string[]
function store.glob(pattern) end
