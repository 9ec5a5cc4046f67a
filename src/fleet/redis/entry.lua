-- Merges an instance's update into a budget's entry, publishes what has changed, and returns what the instance did not
-- know. It only stores and compares: every rule of politeness is in the daemon.
-- An entry has the shares as `division`, an operator's pause as `brake`, and a leader's term for each protocol.
-- KEYS: the entry. ARGV: the news channel, the update as JSON, and the time of sending, to which its times are
-- relative.
local update = cjson.decode(ARGV[2])
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6

-- Times count from the sending, so that a delayed update does not look newer than it is.
local sent = math.min(now, tonumber(ARGV[3]))

local is_readable, entry = pcall(function() return cjson.decode(redis.call('GET', KEYS[1])) end)
is_readable = is_readable and type(entry) == 'table' and type(entry.format) == 'number'
if is_readable and entry.format > update.format then
  return cjson.encode({ format = entry.format })
end
if not is_readable or type(entry.record) ~= 'table' then
  entry = { format = update.format, record = {} }
end

local function new_reply()
  return {
    format = update.format, protocol = update.protocol, from = update.from, budget = update.budget,
    now = now, record = {},
  }
end
local news, answer, is_news = new_reply(), new_reply(), false
local keep = update.keep

-- The pause that ends later wins. For the other parts, the newer one wins.
for part, by in pairs({ pause = 'until', block = 'at', brake = 'at', learned = 'at', layout = 'at' }) do
  local given, known = update.record[part], entry.record[part]
  if type(known) ~= 'table' or type(known[by]) ~= 'number' or (part == 'pause' and known[by] <= now) then
    known = nil
  end
  if given then
    given.at, given['until'] = given.at + sent, given['until'] and given['until'] + sent
  end
  if given and (not known or given[by] >= known[by] + update.margin) then
    known, news.record[part], is_news = given, given, true
    keep = math.max(keep, math.min((given['until'] or now) - now, update.memory * 15) + update.memory)
  elseif known and (not given or known[by] > given[by] + update.margin) then
    answer.record[part] = known
  end
  entry.record[part] = known
end

if update.shares then
  entry.division, news.shares, is_news = update.shares, update.shares, true
end

if update.claims then
  local field = 'term:' .. update.protocol
  local old = type(entry[field]) == 'table' and entry[field]
  if not old or old.leader == update.replacing then
    local interval = type(entry.claimed) == 'number' and now - entry.claimed or nil
    entry[field] = { leader = update.from, term = now, interval = interval }
    if old then
      news.term, is_news = entry[field], true
    end
  end
  entry.claimed, answer.term, answer.shares = now, entry[field], entry.division
end

redis.call('SET', KEYS[1], cjson.encode(entry), 'EX', math.ceil(math.max(keep, redis.call('TTL', KEYS[1]))))
if is_news then
  redis.call('PUBLISH', ARGV[1], cjson.encode(news))
end
return cjson.encode(answer)
