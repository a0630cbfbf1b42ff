-- Prepares a new Lua state for one call. The script's globals are built from a list of what is allowed,
-- so whatever Lua or lupa adds to the real globals is out of its reach.

local call_kube, kube_functions = ...

local OUT_OF_MEMORY = "not enough memory"

local function only(library, names)
  local allowed = {}
  for name in names:gmatch("%S+") do
    allowed[name] = library[name]
  end
  return allowed
end

local function refuse(library, prefix, names)
  for name in names:gmatch("%S+") do
    library[name] = function()
      error(prefix .. name .. " is not available to scripts", 2)
    end
  end
end

-- The only Python object in this state stays an upvalue, and nothing that it raises gets through.
local kube = {}
for _, name in ipairs(kube_functions) do
  kube[name] = function(...)
    local called, reply = pcall(call_kube, name, ...)
    if not called then
      error(OUT_OF_MEMORY, 0)
    elseif reply.error then
      error("kube." .. name .. ": " .. reply.error, 2)
    end
    return reply.value
  end
end

local globals = only(_G, [[
  _VERSION assert error ipairs math next pairs select string table tonumber tostring type unpack
]])
globals._G = globals
globals.os = only(os, "date time")
globals.print = function() end

local modules = {kube = kube, math = math, os = globals.os, string = string, table = table}
globals.package = {loaded = modules}

function globals.require(name)
  return modules[name] or error("there is no module " .. tostring(name), 2)
end

refuse(globals, "", [[
  collectgarbage dofile getfenv getmetatable load loadfile loadstring module newproxy
  rawequal rawget rawset setfenv setmetatable
]])
refuse(globals.package, "package.", "loadlib")
refuse(string, "string.", "dump")

-- Running out of memory ends the call, whatever the script would like to catch.
local function unless_out_of_memory(succeeded, ...)
  if not succeeded and (...) == OUT_OF_MEMORY then
    error(OUT_OF_MEMORY, 0)
  end
  return succeeded, ...
end

function globals.pcall(...)
  return unless_out_of_memory(pcall(...))
end

function globals.xpcall(body, handler)
  return unless_out_of_memory(xpcall(body, function(problem)
    return problem == OUT_OF_MEMORY and problem or handler(problem)
  end))
end

-- The generator belongs to the C library and outlives this state.
math.randomseed(1)

-- Each way out gives a verdict, then the function's first two results or the error.
local function run(source, name, arguments, count)
  -- Lua 5.1 would take this for bytecode, which it does not verify.
  if source:byte(1) == 27 then
    return "invalid", "precompiled code is not accepted"
  end
  local chunk, problem = loadstring(source, "=script")
  if not chunk then
    return "invalid", problem
  end
  setfenv(chunk, globals)()
  if type(globals[name]) ~= "function" then
    return "undefined"
  elseif not arguments then
    return "returned"
  end
  return "returned", globals[name](unpack(arguments, 1, count))
end

return function(...)
  local succeeded, verdict, first, second = pcall(run, ...)
  if succeeded then
    return verdict, first, second
  end
  return verdict == OUT_OF_MEMORY and "exhausted" or "raised", tostring(verdict), nil
end
