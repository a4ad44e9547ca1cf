-- The prelude of the user-input plugin. It is given the plugin's local name.
local ask = ... .. '/ask'

input = {}

function input.ask(question)
  if question ~= nil and type(question) ~= 'string' then
    error("input.ask's question must be a string or nil, not " .. (math.type(question) == 'integer' and 'integer' or type(question)), 2)
  end
  return (tools.call(ask, {question = question}))
end
