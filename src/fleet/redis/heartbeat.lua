-- Records an instance's heartbeat in the member list, or removes the instance, and returns all members.
-- KEYS: the member list. ARGV: the instance, its status, the news channel, the prefix of instances' own channels, and
-- the seconds after which a silent instance is removed if its connection has closed, and if it has not.
local me, status, news, inbox_prefix = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local closed_limit, open_limit = tonumber(ARGV[5]), tonumber(ARGV[6])
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6

local before = redis.call('HGET', KEYS[1], me)
if status == 'left' then
  redis.call('HDEL', KEYS[1], me)
else
  redis.call('HSET', KEYS[1], me, string.format('%s %.3f', status, now))
  redis.call('EXPIRE', KEYS[1], math.ceil(open_limit))
end
if (before and string.match(before, '^%S+')) ~= status then
  redis.call('PUBLISH', news, 'roll')
end

-- A process that dies closes its connection. One behind a partition cannot, and is still sending its share.
local function is_connected(id)
  local counts = redis.pcall('PUBSUB', 'NUMSUB', inbox_prefix .. id)
  return counts.err ~= nil or counts[2] > 0
end

local listed, fields = {}, redis.call('HGETALL', KEYS[1])
for index = 1, #fields, 2 do
  local id = fields[index]
  local its_status, at = string.match(fields[index + 1], '^(%S+) ([%d.]+)')
  local silence = math.abs(now - (tonumber(at) or 0))
  if silence > open_limit or (silence > closed_limit and not is_connected(id)) then
    redis.call('HDEL', KEYS[1], id)
  else
    listed[#listed + 1] = { id, its_status, tostring(silence) }
  end
end
return { string.format('%.6f', now), before and 1 or 0, listed }
