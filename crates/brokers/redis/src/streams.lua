-- The steps on one queue of one group that must be atomic. streams.rs calls them.
--
-- A consumer's name carries its lease, and an entry's idle time is how much of that is used up.
-- An entry's delivery count is its failures plus one.

-- The queue of dead letters, and a group that may not have side keys, pass only the first key.
local main, replay, bell, dead, transient = unpack(KEYS)
local streams = { main, replay }
local step, queue, group, me = unpack(ARGV, 1, 4)
local foreign_lease = tonumber(ARGV[5]) -- 0: never take over
local linger = tonumber(ARGV[6]) -- 0: the group lasts
local FIRST_ARGUMENT = 7

-- Owns the entries that were handed back. Its lease of 0 has always lapsed.
local RETURNED = 'pillion-0-returned'
local PAGE = 1000
-- More than a server takes in a second, and few enough not to hold it up for long.
local MOST_TRIMMED = 250000
-- Redis refuses a range that starts after this id.
local LAST_ID = '18446744073709551615-18446744073709551615'

local function to_map(list)
  local map = {}
  for i = 1, #list, 2 do map[list[i]] = list[i + 1] end
  return map
end

-- Like redis.call, but nil where the stream or the group does not exist.
local function if_exists(...)
  local reply = redis.pcall(...)
  if type(reply) ~= 'table' or not reply.err then return reply end
  if reply.err:find('NOGROUP') or reply.err:find('no such key') then return nil end
  return redis.call(...)
end

local function own_lease(name)
  return tonumber(name:match('^pillion%-(%d+)%-%w+$'))
end

local function consumers(stream)
  local found = if_exists('XINFO', 'CONSUMERS', stream, group)
  for i, consumer in ipairs(found or {}) do found[i] = to_map(consumer) end
  return found
end

-- Up to `count` of a consumer's entries whose lease has lapsed, as { id, owner, idle, deliveries }.
local function lapsed(stream, consumer, count)
  local lease = own_lease(consumer.name) or (foreign_lease > 0 and foreign_lease)
  if not lease or consumer.pending == 0 then return {} end
  return redis.call('XPENDING', stream, group, 'IDLE', lease, '-', '+', count, consumer.name)
end

-- Text that sorts as the id does. Lua's numbers are too small for ids.
local function sortable(id)
  local millis, sequence = id:match('(%d+)-(%d+)')
  return ('0'):rep(20 - #millis) .. millis .. ('0'):rep(20 - #sequence) .. sequence
end

-- Only a topic is shared with other groups. Elsewhere a finished entry is deleted.
local function is_private(stream)
  return stream ~= main or queue == 'dead'
end

local function hold(stream, id, deliveries)
  redis.call('XCLAIM', stream, group, me, 0, id, 'RETRYCOUNT', deliveries, 'JUSTID')
end

-- The early delivery time lets a daprd take the entry too.
local function give_up(stream, id, deliveries)
  redis.call('XCLAIM', stream, group, RETURNED, 0, id, 'TIME', 1, 'RETRYCOUNT', deliveries, 'JUSTID')
end

-- Gives up what is ours after the id `after`.
local function give_up_after(stream, after)
  while after ~= LAST_ID do
    local ours = if_exists('XPENDING', stream, group, '(' .. after, '+', PAGE, me) or {}
    for _, entry in ipairs(ours) do
      give_up(stream, entry[1], entry[4])
      after = entry[1]
    end
    if #ours < PAGE then return end
  end
end

-- Tells the next consumer that reads, or one that is blocked, to take handed-back entries first.
local function ring()
  if bell then redis.pcall('XADD', bell, 'NOMKSTREAM', 'MAXLEN', 1, '*', 'ring', 1) end
end

local function now()
  return redis.call('TIME')[1] * 1000
end

-- Runs `action` on each loan in the arguments that is still ours. Returns the positions of the others.
local function for_own_loans(action)
  local lost = {}
  for i = FIRST_ARGUMENT, #ARGV, 3 do
    local stream, id, deliveries = streams[ARGV[i] + 1], ARGV[i + 1], ARGV[i + 2]
    if (if_exists('XPENDING', stream, group, id, id, 1, me) or {})[1] then
      action(stream, id, deliveries)
    else
      lost[#lost + 1] = (i - FIRST_ARGUMENT) / 3
    end
  end
  return lost
end

local steps = {}

function steps.renew()
  return for_own_loans(hold)
end

function steps.hand_back()
  local lost = for_own_loans(give_up)
  if #lost * 3 <= #ARGV - FIRST_ARGUMENT then ring() end
  return lost
end

-- Puts off the end of a per-process group.
function steps.keep()
  if linger == 0 then return 0 end
  for _, key in ipairs({ main, replay, bell, dead }) do
    if is_private(key) then redis.call('PEXPIRE', key, linger) end
  end
  if transient then redis.call('ZADD', transient, now() + linger, group) end
  return 1
end

-- Arguments: how many to take, and for each stream the newest id that the caller has accepted.
-- Gives up what was read for the caller beyond that, then takes the oldest lapsed entries.
-- Returns { whether more are left, how many were trimmed away, { { stream, failures, entry } } }.
function steps.take()
  local count = tonumber(ARGV[FIRST_ARGUMENT])
  local free = {}
  for index, stream in ipairs(streams) do
    give_up_after(stream, ARGV[FIRST_ARGUMENT + index])
    for _, consumer in ipairs(consumers(stream) or {}) do
      for _, entry in ipairs(lapsed(stream, consumer, count + 1)) do
        -- daprd counts takeovers, which are no failures.
        local deliveries = own_lease(consumer.name) and math.max(entry[4], 1) or 1
        free[#free + 1] = { index = index, id = entry[1], deliveries = deliveries, order = sortable(entry[1]) }
      end
    end
  end
  table.sort(free, function(a, b) return a.order < b.order end)

  local taken, trimmed = {}, 0
  for i = 1, math.min(count, #free) do
    local stream, id = streams[free[i].index], free[i].id
    local entry = redis.call('XRANGE', stream, id, id)[1]
    if entry then
      hold(stream, id, free[i].deliveries)
      taken[#taken + 1] = { free[i].index - 1, free[i].deliveries - 1, entry }
    else
      redis.call('XACK', stream, group, id)
      if not is_private(stream) then trimmed = trimmed + 1 end
    end
  end

  if bell then
    redis.pcall('XGROUP', 'DELCONSUMER', bell, group, me)
    redis.pcall('XTRIM', bell, 'MAXLEN', 0)
  end
  if #free > count then ring() end
  return { #free > count and 1 or 0, trimmed, taken }
end

-- Arguments: the entry's stream and id, then the letter's fields.
function steps.park()
  local stream, id = streams[ARGV[FIRST_ARGUMENT] + 1], ARGV[FIRST_ARGUMENT + 1]
  local pending = (if_exists('XPENDING', stream, group, id, id, 1) or {})[1]
  -- An entry that is not pending was settled before, unless it was trimmed away in mid-call.
  if not pending and (is_private(stream) or redis.call('XRANGE', stream, id, id)[1]) then return 0 end
  redis.call('XADD', dead or main, '*', unpack(ARGV, FIRST_ARGUMENT + 2))
  redis.call('XACK', stream, group, id)
  if is_private(stream) then redis.call('XDEL', stream, id) end
  return steps.keep()
end

-- Deleting a consumer discards its pending entries, so `is_gone` is only asked about one that has none.
local function delete_consumers(is_gone)
  for _, stream in ipairs({ main, replay, bell }) do
    for _, consumer in ipairs(consumers(stream) or {}) do
      if (consumer.pending == 0 or stream == bell) and is_gone(consumer) then
        redis.call('XGROUP', 'DELCONSUMER', stream, group, consumer.name)
      end
    end
  end
end

local function tidy()
  delete_consumers(function(consumer)
    local lease = own_lease(consumer.name)
    return lease and consumer.idle >= 2 * lease
  end)
  if not transient then return end
  for _, expired in ipairs(redis.call('ZRANGEBYSCORE', transient, '-inf', now(), 'LIMIT', 0, PAGE)) do
    redis.pcall('XGROUP', 'DESTROY', main, expired)
    redis.call('ZREM', transient, expired)
  end
end

-- Argument: whether to tidy too. Returns whether `take` would find anything.
function steps.sweep()
  steps.keep()
  if ARGV[FIRST_ARGUMENT] == '1' then tidy() end
  for _, stream in ipairs(streams) do
    for _, consumer in ipairs(consumers(stream) or {}) do
      if lapsed(stream, consumer, 1)[1] then return 1 end
    end
  end
  return 0
end

-- Trims up to the oldest entry that some group holds or has yet to read.
function steps.trim()
  local oldest
  for _, fields in ipairs(if_exists('XINFO', 'GROUPS', main) or {}) do
    local state = to_map(fields)
    local needed = redis.call('XPENDING', main, state.name)[2] or state['last-delivered-id']
    if not oldest or sortable(needed) < sortable(oldest) then oldest = needed end
  end
  return oldest and redis.call('XTRIM', main, 'MINID', '~', oldest, 'LIMIT', MOST_TRIMMED) or 0
end

function steps.leave()
  for _, stream in ipairs(streams) do give_up_after(stream, '0-0') end
  delete_consumers(function(consumer) return consumer.name == me end)
  ring()
  return 0
end

-- Counts the entries from `from` to `to`. Redis can only do so by reading them, so this gives up after a
-- few milliseconds' work. Returns the count and whether it is complete.
local function count_range(stream, from, to)
  local count, bytes, page_size = 0, 0, 2
  while count < 5000 and bytes < 8e6 do
    local page = redis.call('XRANGE', stream, from, to, 'COUNT', page_size)
    count = count + #page
    if #page < page_size or page[#page][1] == LAST_ID then return count, true end
    for _, entry in ipairs(page) do
      for _, field in ipairs(entry[2]) do bytes = bytes + #field end
    end
    from, page_size = '(' .. page[#page][1], math.min(page_size * 2, 64)
  end
  return count, false
end

-- Its cost follows the backlog and not the history, and it reads no entry if there is no backlog.
local function unread_in_topic(state, length)
  local last_read = state['last-delivered-id']
  if last_read == LAST_ID or not redis.call('XRANGE', main, '(' .. last_read, '+', 'COUNT', 1)[1] then return 0 end
  -- The server's `lag` is missing before Redis 7, and can be missing or too high once an entry was removed.
  if state.lag and to_map(redis.call('XINFO', 'STREAM', main))['entries-added'] == length then return state.lag end
  local unread, all_unread_counted = count_range(main, '(' .. last_read, '+')
  if all_unread_counted then return unread end
  local read, all_read_counted = count_range(main, '-', last_read)
  if all_read_counted then return length - read end
  return math.max(unread, math.min(state.lag or length, length - read))
end

-- Returns { waiting, running }, and writes nothing.
function steps.backlog()
  local waiting, running = 0, 0
  for _, stream in ipairs(streams) do
    local length, state = redis.call('XLEN', stream), nil
    for _, fields in ipairs(if_exists('XINFO', 'GROUPS', stream) or {}) do
      if to_map(fields).name == group then state = to_map(fields) end
    end
    if state then
      local free = 0
      for _, consumer in ipairs(consumers(stream)) do
        free = free + (consumer.name == RETURNED and consumer.pending or #lapsed(stream, consumer, 10 * PAGE))
      end
      local unread = is_private(stream) and math.max(length - state.pending, 0) or unread_in_topic(state, length)
      waiting, running = waiting + unread + free, running + state.pending - free
    else
      waiting = waiting + length
    end
  end
  return { waiting, running }
end

return steps[step]()
