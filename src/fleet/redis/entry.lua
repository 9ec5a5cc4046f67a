-- Merges one instance's word into a budget's entry, tells the fleet what has changed, and answers with what the
-- instance did not know. It only stores and compares: every rule of politeness is in the daemon.
-- KEYS: the entry. ARGV: the news channel, the word as JSON, and when it was sent, from which its moments count.
local word = cjson.decode(ARGV[2])
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6

-- A word that was held up on its way must not pass for a new one.
local sent = math.min(now, tonumber(ARGV[3]))

local is_readable, entry = pcall(function() return cjson.decode(redis.call('GET', KEYS[1])) end)
is_readable = is_readable and type(entry) == 'table' and type(entry.format) == 'number'
if is_readable and entry.format > word.format then
  return cjson.encode({ format = entry.format })
end
if not is_readable or type(entry.record) ~= 'table' then
  entry = { format = word.format, record = {} }
end

local function bulletin()
  return { format = word.format, from = word.from, budget = word.budget, now = now, record = {} }
end
local news, answer, is_news = bulletin(), bulletin(), false
local keep = word.keep

-- The longer pause holds, and of the rest the newer word.
for part, by in pairs({ pause = 'until', block = 'at', brake = 'at', learned = 'at' }) do
  local told, known = word.record[part], entry.record[part]
  if type(known) ~= 'table' or type(known[by]) ~= 'number' or (part == 'pause' and known[by] <= now) then
    known = nil
  end
  if told then
    told.at, told['until'] = told.at + sent, told['until'] and told['until'] + sent
  end
  if told and (not known or told[by] >= known[by] + word.margin) then
    known, news.record[part], is_news = told, told, true
    keep = math.max(keep, math.min((told['until'] or now) - now, word.memory * 15) + word.memory)
  elseif known and (not told or known[by] > told[by] + word.margin) then
    answer.record[part] = known
  end
  entry.record[part] = known
end

if word.division then
  entry.division, news.division, is_news = word.division, word.division, true
end

if word.claims then
  local old = type(entry.office) == 'table' and type(entry.claimed) == 'number' and entry.office
  if not old or old.steward == word.replacing then
    entry.office = { steward = word.from, term = now, interval = old and now - entry.claimed or nil }
    if old then
      news.office, is_news = entry.office, true
    end
  end
  entry.claimed, answer.office, answer.division = now, entry.office, entry.division
end

redis.call('SET', KEYS[1], cjson.encode(entry), 'EX', math.ceil(math.max(keep, redis.call('TTL', KEYS[1]))))
if is_news then
  redis.call('PUBLISH', ARGV[1], cjson.encode(news))
end
return cjson.encode(answer)
