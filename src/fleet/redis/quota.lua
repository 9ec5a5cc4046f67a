-- Counts one request against declared quotas, in all or in none, and returns their balances.
-- A quota's hash has a count for each ledger and each moment, in milliseconds, until which requests count.
-- KEYS: the member list, and then the quotas. ARGV: the instance, and the query as JSON.
local query = cjson.decode(ARGV[2])
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- An instance that is not listed has yet to learn that Redis may have lost its data.
if not redis.call('HGET', KEYS[1], ARGV[1]) then
  return false
end

local function field(ends)
  return string.format('%s:%.0f', query.ledger, ends)
end

local function write(key, ends, count)
  redis.call('HSET', key, field(ends), count)
  redis.call('EXPIRE', key, math.max(redis.call('TTL', key), math.ceil((ends - now) / 1000), 1))
end

local function own_count(key, ends)
  return tonumber(redis.call('HGET', key, field(ends))) or 0
end

local balances, is_taken = {}, query.takes
for index, quota in ipairs(query.quotas) do
  local key = KEYS[index + 1]
  for _, known in ipairs(quota.known) do
    write(key, known['until'], math.max(known.count, own_count(key, known['until'])))
  end
  local takes, used, fields = {}, 0, redis.call('HGETALL', key)
  for at = 1, #fields, 2 do
    local ends, count = tonumber(string.match(fields[at], '%d+$')), tonumber(fields[at + 1])
    if ends and count and ends > now then
      takes[#takes + 1], used = { ends, count }, used + count
    else
      redis.call('HDEL', key, fields[at])
    end
  end
  table.sort(takes, function(a, b) return a[1] < b[1] end)
  local left, rises_in = math.max(quota.limit - used, 0), -1
  for _, take in ipairs(takes) do
    used = used - take[2]
    if used < quota.limit then
      rises_in = take[1] - now
      break
    end
  end
  balances[index] = { left, rises_in, (math.floor((now + quota.life) / quota.step) + 1) * quota.step }
  is_taken = is_taken and left > 0
end

if is_taken then
  for index, balance in ipairs(balances) do
    local key, ends = KEYS[index + 1], balance[3]
    write(key, ends, own_count(key, ends) + 1)
    balance[1] = balance[1] - 1
    if balance[2] < 0 then
      balance[2] = ends - now
    end
  end
end
return { is_taken and 1 or 0, balances }
