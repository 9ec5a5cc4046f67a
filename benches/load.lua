-- Asks a proxy for one page on each host in turn. Arguments: the path, the number of hosts, and the host to start at.
-- A path with %d asks the first host for each numbered page instead.
local requests, at = {}, 0

function init(args)
  for index = 1, tonumber(args[2]) do
    local is_paged = args[1]:find("%d", 1, true)
    local n = is_paged and 1 or index
    -- As origin.address does.
    local host = string.format("127.%d.%d.%d", 1 + math.floor(n / 65536), math.floor(n / 256) % 256, n % 256)
    requests[index] = wrk.format("GET", "http://" .. host .. args[1]:format(index), {
      Host = host, Accept = "*/*", ["User-Agent"] = wrk.headers["User-Agent"],
    })
  end
  at = tonumber(args[3])
end

function request()
  at = at % #requests + 1
  return requests[at]
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format("result %d %d %d %d %d", summary.requests, summary.duration,
    latency:percentile(50), latency:percentile(99),
    errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end
