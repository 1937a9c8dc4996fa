-- Everything that a node asks of Redis. ARGV is an operation, the epoch that the node believes in, and
-- the operation's own arguments. A row is a field, `table/id`, and a value that starts with its version.
local meta, records, log, nodes, merged, locks, counters, audit, activity = unpack(KEYS)
local VERSION_BYTES, LOG_ENTRIES = 30, 2000
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local operations = {}

local function get(field) return redis.call('HGET', meta, field) end

local function begin_epoch(epoch, server, settled)
  redis.call('HSET', meta, 'epoch', epoch, 'server', server, 'since', now, 'settled', settled)
  redis.call('DEL', merged, locks, nodes)
end

-- Starts a cluster with all its rows at once. Only a restore may replace one.
function operations.seed(cluster, server, replace, format)
  local before = get('cluster')
  if before and replace == '0' then return 0 end
  local replaces = before and (get('replaces') or '') .. ' ' .. before or ''
  redis.call('DEL', meta, records, log)
  redis.call('HSET', meta, 'cluster', cluster, 'replaces', replaces, 'format', format, 'seq', 0)
  begin_epoch(ARGV[2], server, 1)
  for i = 7, #ARGV, 2 do redis.call('HSET', records, ARGV[i], ARGV[i + 1]) end
  return 1
end

-- An empty Redis, or another server than last time, may have lost writes: that begins a new epoch.
function operations.join(cluster, server, format)
  if not get('cluster') then
    if cluster == '' then return false end
    redis.call('DEL', records, log)
    redis.call('HSET', meta, 'cluster', cluster, 'replaces', '', 'format', format, 'seq', 0)
  end
  if get('server') ~= server then begin_epoch(ARGV[2], server, 0) end
  return redis.call('HMGET', meta, 'cluster', 'replaces', 'format', 'epoch', 'settled', 'seq')
end

function operations.scan(cursor)
  return redis.call('HSCAN', records, cursor, 'COUNT', 1000)
end

-- The higher version wins, whatever the order of arrival. Returns the end of the log.
function operations.put()
  local won = {}
  for i = 3, #ARGV, 2 do
    local old = redis.call('HGET', records, ARGV[i])
    if not old or old:sub(1, VERSION_BYTES) < ARGV[i + 1]:sub(1, VERSION_BYTES) then
      redis.call('HSET', records, ARGV[i], ARGV[i + 1])
      won[#won + 1] = ARGV[i]
      won[#won + 1] = ARGV[i + 1]
    end
  end
  if #won == 0 then return tonumber(get('seq')) end
  local seq = redis.call('HINCRBY', meta, 'seq', 1)
  redis.call('XADD', log, 'MAXLEN', '~', LOG_ENTRIES, seq, unpack(won))
  return seq
end

-- Drops old tombstones, given as fields and versions, unless they have been written over.
function operations.forget()
  for i = 3, #ARGV, 2 do
    local old = redis.call('HGET', records, ARGV[i])
    if old and old:sub(1, VERSION_BYTES) == ARGV[i + 1] then redis.call('HDEL', records, ARGV[i]) end
  end
  return 0
end

-- The end of the log, the last entry given, and the rows of the entries after `applied`.
function operations.read(applied)
  local tail, last, rows = tonumber(get('seq')), tonumber(applied), {}
  for _, entry in ipairs(redis.call('XRANGE', log, last + 1, '+', 'COUNT', 100)) do
    if tonumber(entry[1]:match('%d+')) ~= last + 1 then break end
    last = last + 1
    for _, item in ipairs(entry[2]) do rows[#rows + 1] = item end
  end
  if last ~= tail and #rows == 0 then error('this node has fallen behind the log') end
  return { tail, last, rows }
end

-- A node says how far it has come and renews its lease, in the same step that shows it what is new.
function operations.beat(node, applied, lease_ms, about)
  local read, settled = operations.read(applied), tonumber(get('settled'))
  local lease = now + lease_ms * settled
  redis.call('HSET', nodes, node, string.format('%d %d %s', applied, lease, about))
  redis.call('SADD', merged, node)
  return { read, settled, now - get('since'), settled == 1 and {} or redis.call('SMEMBERS', merged) }
end

-- Each node's name, how far it has come, the milliseconds left of its lease, and what it says of itself.
function operations.nodes()
  local all, found = redis.call('HGETALL', nodes), {}
  for i = 1, #all, 2 do
    local applied, lease, about = all[i + 1]:match('(%d+) (%d+) (.*)')
    found[#found + 1] = { all[i], tonumber(applied), lease - now, about }
  end
  return found
end

-- Whether every other node has applied `seq` or lost its lease, those of the last epoch included.
function operations.reached(seq, own, lease_ms)
  if get('settled') == '0' and now < get('since') + lease_ms then return 0 end
  for _, node in ipairs(operations.nodes()) do
    if node[1] ~= own and node[2] < tonumber(seq) and node[3] > 0 then return 0 end
  end
  return 1
end

function operations.settle() return redis.call('HSET', meta, 'settled', 1) end

function operations.leave(node) return redis.call('HDEL', nodes, node) end

function operations.lock(name, holder, ms)
  local held = redis.call('HGET', locks, name)
  if held and tonumber(held:match('%d+')) > now then return 0 end
  redis.call('HSET', locks, name, string.format('%d %s', now + ms, holder))
  return 1
end

-- Whether nobody else has had the lock since `holder` took it.
function operations.unlock(name, holder)
  local held = redis.call('HGET', locks, name)
  if not held or held:match(' (.*)') ~= holder then return 0 end
  return redis.call('HDEL', locks, name)
end

-- An owner's counters are one hash, which expires by itself.
function operations.reserve()
  local reserved = {}
  for i = 3, #ARGV, 6 do
    local key, name = counters .. ':' .. ARGV[i], ARGV[i + 1]
    local total = tonumber(redis.call('HGET', key, name) or 0)
    local granted = math.min(tonumber(ARGV[i + 4]), math.max(0, ARGV[i + 5] - total))
    if granted < tonumber(ARGV[i + 3]) then granted = 0 end
    redis.call('HINCRBY', key, name, string.format('%d', granted))
    redis.call('EXPIREAT', key, ARGV[i + 2])
    reserved[#reserved + 1] = { granted, total + granted }
  end
  return reserved
end

function operations.give_back()
  for i = 3, #ARGV, 3 do
    local key, name = counters .. ':' .. ARGV[i], ARGV[i + 1]
    local total = redis.call('HGET', key, name)
    if total then redis.call('HSET', key, name, string.format('%d', math.max(0, total - ARGV[i + 2]))) end
  end
  return 0
end

function operations.forget_counters()
  for i = 3, #ARGV do redis.call('DEL', counters .. ':' .. ARGV[i]) end
  return 0
end

-- Recent audit records. An entry's id numbers its last record; numbers start from the time, so that they go on
-- rising after a flush. `activity` has how far each node has shipped, and its counts for each minute.
function operations.shipped(node) return tonumber(redis.call('HGET', activity, 'shipped ' .. node) or 0) end

function operations.ship(node, seq, count, lines, kept)
  redis.call('HSETNX', activity, 'records', string.format('%d', now * 1000))
  local last = redis.call('HINCRBY', activity, 'records', count)
  redis.call('XADD', audit, 'MINID', '~', string.format('%d', last - kept), string.format('%d', last), 'lines', lines)
  return redis.call('HSET', activity, 'shipped ' .. node, seq)
end

function operations.history(from, backwards, count)
  local found = {}
  local command, to = unpack(backwards == '1' and { 'XREVRANGE', '-' } or { 'XRANGE', '+' })
  for _, entry in ipairs(redis.call(command, audit, from, to, 'COUNT', count)) do
    found[#found + 1] = { tonumber(entry[1]:match('%d+')), entry[2][2] }
  end
  return found
end

function operations.count()
  for i = 3, #ARGV, 2 do redis.call('HSET', activity, ARGV[i], ARGV[i + 1]) end
  return 0
end

function operations.counts(oldest)
  local all, found = redis.call('HGETALL', activity), {}
  for i = 1, #all, 2 do
    local minute = tonumber(all[i]:match('^%d+') or '')
    if minute and minute < tonumber(oldest) then
      redis.call('HDEL', activity, all[i])
    elseif minute then
      found[#found + 1] = { minute, all[i + 1]:match('(%d+) (%d+) (%d+)') }
    end
  end
  return found
end

local operation = ARGV[1]
if operation ~= 'seed' and operation ~= 'join' and get('epoch') ~= ARGV[2] then
  return redis.error_reply('EPOCH Redis was restarted, flushed or replaced')
end
return operations[operation](unpack(ARGV, 3, math.min(#ARGV, 9)))
