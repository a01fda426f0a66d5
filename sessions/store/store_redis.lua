-- The store's operations, as store.h defines them, on Valkey or Redis. A script runs alone, so each
-- is atomic. One that fails is not undone, but a full server refuses only a script's first write.
--
-- Each key begins with "visd:". KEY is OWNER/ID.
--
--   session:KEY     "EXPIRY EPOCH VERSION", or only the expiry once it has expired
--   state:KEY       its bytes
--   reply:KEY:SLOT  one of its last replies
--   replies:KEY     hash: the serial in each slot, and the replies' bytes in all
--   new-state       what a write has set aside, as is new-reply
--   ids:OWNER       sorted set: the ids, in their own order
--   expiry          sorted set: each session's KEY by its expiry
--   expired         sorted set: likewise, those that are gone
--   replied         sorted set: each KEY that has replies, by the time of the last
--   totals          hash: the journal's serials, and the bytes of each lane and of all replies
--   lane:N          sorted set: entries by serial
--   lease:KIND:KEY  hash: holder, held, kept, serial, note
--   records:OWNER   hash: a version and a value by name
--
-- Epochs, holders and expiries stay text: Lua's numbers have only 53 bits.

local verb, owner, id, channel, now, holder, epoch, version, expires, former_epoch, former_version,
    serial, limit, event_count, kind, held_ms, kept_ms, max_sessions, max_reply_bytes,
    max_lane_bytes, reply_bytes, value, events, notice = unpack(ARGV)
now, limit = tonumber(now), tonumber(limit)
local key = owner .. '/' .. id
local call = redis.call

-- What store_redis.c reads: a verdict, a record, a serial, a count of sessions, the journal's five
-- serials, a state, found bytes, and then five values for each entry of a list.
local answer = {OK, epoch, version, expires, serial, -1, 0, 0, 0, 0, 0, '', ''}
local EPOCH, VERSION, EXPIRES, SERIAL, COUNT, BORN, LATEST, DROPPED, STATE, FOUND =
    2, 3, 4, 5, 6, 7, 8, 9, 12, 13

local function digits(number)
    return string.format('%d', number)
end

local function split(full_key)
    return string.match(full_key, '^(.*)/([^/]*)$')
end

local function add_entry(...)
    for _, value in ipairs({...}) do
        answer[#answer + 1] = value
    end
end

-- The journal

local function read_totals()
    local totals = call('HMGET', 'visd:totals', 'born', 'latest')
    if totals[1] then
        return tonumber(totals[1]), tonumber(totals[2])
    end
    call('HSET', 'visd:totals', 'born', digits(now * 1000), 'latest', digits(now * 1000))
    return now * 1000, now * 1000
end

-- Returns the last.
local function take_serials(count)
    local _, latest = read_totals()
    latest = digits(math.max(latest, now * 1000) + count)
    call('HSET', 'visd:totals', 'latest', latest)
    return latest
end

local function post(lane, body, count)
    if body == '' then
        return
    end
    local last, name, field = take_serials(count), 'visd:lane:' .. lane, 'bytes' .. lane
    answer[LATEST] = last
    call('ZADD', name, last, last .. lane .. owner .. '\0' .. id .. '\0' .. body)
    local bytes = call('HINCRBY', 'visd:totals', field, #body + ENTRY_BYTES)
    while bytes > tonumber(max_lane_bytes) and call('ZCARD', name) > 1 do
        local oldest = call('ZPOPMIN', name)[1]
        local _, start = string.find(oldest, '^%Z*%z%Z*%z')
        bytes = bytes - (#oldest - start + ENTRY_BYTES)
        call('HSET', 'visd:totals', field, bytes, 'dropped' .. lane, string.sub(oldest, 1, 16))
    end
end

local function post_all()
    post(LANE_EVENTS, events, event_count)
    post(LANE_NOTICES, notice, 1)
    return OK
end

local function read_journal()
    local found = {}
    answer[BORN], answer[LATEST] = read_totals()
    for lane = 0, LANE_COUNT - 1 do
        answer[DROPPED + lane] = call('HGET', 'visd:totals', 'dropped' .. lane) or 0
        local name, after = 'visd:lane:' .. lane, '(' .. serial
        for _, entry in ipairs(call('ZRANGEBYSCORE', name, after, '+inf', 'LIMIT', 0, PAGE)) do
            found[#found + 1] = {tonumber(string.sub(entry, 1, 16)), entry}
        end
    end
    table.sort(found, function(a, b) return a[1] < b[1] end)
    for i = 1, math.min(#found, PAGE) do
        local number, entry = unpack(found[i])
        local lane, its_owner, its_id, start = string.match(entry, '^(.)(%Z*)%z(%Z*)%z()', 17)
        add_entry(its_owner, its_id, number, lane, string.sub(entry, start))
        if i == PAGE then
            answer[LATEST] = number
        end
    end
    return OK
end

-- Sessions

local function count_sessions()
    answer[COUNT] = call('ZCOUNT', 'visd:expiry', '(' .. digits(now), '+inf')
    return answer[COUNT]
end

-- Returns an epoch, a version and an expiry, or nothing.
local function read_header(its_key)
    local record = call('GET', 'visd:session:' .. (its_key or key)) or ''
    local its_expiry, its_epoch, its_version = string.match(record, '(%S+) (%S+) (%S+)')
    return its_epoch, its_version, its_expiry
end

local function write_header()
    call('SET', 'visd:session:' .. key, expires .. ' ' .. epoch .. ' ' .. version)
    call('ZADD', 'visd:expiry', expires, key)
end

local function holder_of(lease_kind, lease_key)
    local lease = call('HMGET', 'visd:lease:' .. lease_kind .. ':' .. lease_key, 'holder', 'held')
    return lease[1] and tonumber(lease[2]) > now and lease[1]
end

local function is_taken()
    return (holder_of(LEASE_VIDEO, key) or holder) ~= holder
end

local function write_session()
    write_header()
    call('RENAME', 'visd:new-state', 'visd:state:' .. key)
end

local function drop_replies(its_key)
    local bytes = call('HGET', 'visd:replies:' .. its_key, 'bytes') or 0
    call('DEL', 'visd:replies:' .. its_key)
    for slot = 0, REPLIES_KEPT - 1 do
        call('DEL', 'visd:reply:' .. its_key .. ':' .. slot)
    end
    call('ZREM', 'visd:replied', its_key)
    return call('HINCRBY', 'visd:totals', 'reply_bytes', digits(-bytes))
end

local function drop_session()
    call('DEL', 'visd:session:' .. key, 'visd:state:' .. key)
    call('ZREM', 'visd:expiry', key)
    call('ZREM', 'visd:ids:' .. owner, id)
    drop_replies(key)
end

-- To make room, the session that has been silent longest loses all of its own.
local function keep_reply()
    local slot = digits(serial % REPLIES_KEPT)
    local name = 'visd:reply:' .. key .. ':' .. slot
    local growth = digits(reply_bytes - call('STRLEN', name))
    call('RENAME', 'visd:new-reply', name)
    call('HSET', 'visd:replies:' .. key, slot, serial)
    call('HINCRBY', 'visd:replies:' .. key, 'bytes', growth)
    call('ZADD', 'visd:replied', digits(now), key)
    local bytes = call('HINCRBY', 'visd:totals', 'reply_bytes', growth)
    while bytes > tonumber(max_reply_bytes) do
        local oldest = call('ZRANGE', 'visd:replied', 0, 0)[1]
        bytes = oldest and drop_replies(oldest) or 0
    end
end

local function load_due()
    key = call('ZRANGEBYSCORE', 'visd:expiry', '-inf', digits(now - DUE_LAG_MS), 'LIMIT', 0, 1)[1]
    if not key then
        return NOT_FOUND
    end
    owner, id = split(key)
    if not read_header() then -- evicted, or deleted by hand
        drop_session()
        return NOT_FOUND
    end
    answer[EPOCH], answer[VERSION], answer[EXPIRES] = read_header()
    answer[STATE] = call('GET', 'visd:state:' .. key) or ''
    add_entry(owner, id, 0, 0, '')
    return OK
end

local function is_owner_full()
    local count = call('ZCARD', 'visd:ids:' .. owner)
    for _, expired in ipairs(call('ZRANGEBYSCORE', 'visd:expiry', '-inf', digits(now))) do
        count = count - (split(expired) == owner and 1 or 0)
    end
    return count >= limit
end

local function create()
    local old_epoch, old_version, old_expires = read_header()
    if old_epoch and (old_epoch ~= former_epoch or old_version ~= former_version) then
        return CONFLICT
    elseif is_taken() then
        return FORBIDDEN
    end
    if not old_epoch or tonumber(old_expires) <= now then
        if count_sessions() >= tonumber(max_sessions) then
            return TOO_LARGE
        elseif limit > 0 and is_owner_full() then
            return QUEUE_FULL
        end
    end
    write_session()
    drop_replies(key)
    call('ZADD', 'visd:ids:' .. owner, 0, id)
    call('ZREM', 'visd:expired', key)
    count_sessions()
    events = old_epoch and events or ''
    return post_all()
end

local function commit()
    local old_epoch, old_version = read_header()
    if is_taken() then
        return FORBIDDEN
    elseif old_epoch ~= epoch or old_version ~= version then
        return CONFLICT
    end
    version = digits(version + 1)
    answer[VERSION] = version
    write_session()
    post_all()
    if reply_bytes ~= '0' then
        if holder_of(LEASE_FRAMES, key) or holder_of(LEASE_FRAMES, owner .. '/') then
            post(LANE_FRAMES, call('GET', 'visd:new-reply'), 1)
        end
        keep_reply()
    end
    return OK
end

local function touch()
    local old_epoch, old_version, old_expires = read_header()
    if old_epoch == epoch and tonumber(expires) > tonumber(old_expires) then
        version = old_version
        write_header()
    end
    return OK
end

local function erase(expiring)
    local old_epoch, old_version, old_expires = read_header()
    if not expiring and is_taken() then
        return FORBIDDEN
    elseif old_epoch ~= epoch or old_version ~= version or
        (expiring and tonumber(old_expires) > now - DUE_LAG_MS) then
        return CONFLICT
    end
    drop_session()
    if expiring then
        call('SET', 'visd:session:' .. key, old_expires)
        call('ZADD', 'visd:expired', old_expires, key)
    end
    count_sessions()
    return post_all()
end

local function read_reply()
    local slot = serial % REPLIES_KEPT
    if read_header() ~= epoch or call('HGET', 'visd:replies:' .. key, slot) ~= serial then
        return NOT_FOUND
    end
    answer[FOUND] = call('GET', 'visd:reply:' .. key .. ':' .. slot) or ''
    return answer[FOUND] == '' and NOT_FOUND or OK -- it may have been evicted
end

local function list()
    local count, ids = 0, nil
    repeat
        ids = call('ZRANGEBYLEX', 'visd:ids:' .. owner, '(' .. id, '+', 'LIMIT', 0, PAGE)
        for _, next_id in ipairs(ids) do
            local _, _, its_expiry = read_header(owner .. '/' .. next_id)
            if its_expiry and tonumber(its_expiry) > now then
                add_entry(owner, next_id, its_expiry, 0, '')
                count = count + 1
                if count == limit then
                    return OK
                end
            end
            id = next_id
        end
    until #ids < PAGE
    return OK
end

local function list_lasting()
    for _, its_key in ipairs(call('ZRANGEBYSCORE', 'visd:expiry', NEVER, '+inf')) do
        local its_owner, its_id = split(its_key)
        add_entry(its_owner, its_id, NEVER, 0, '')
    end
    return OK
end

local function sweep()
    local old = call('ZCOUNT', 'visd:expired', '-inf', digits(now - EXPIRED_KEPT_MS))
    for _ = 1, math.max(old, call('ZCARD', 'visd:expired') - MAX_EXPIRED) do
        call('DEL', 'visd:session:' .. call('ZPOPMIN', 'visd:expired')[1])
    end
    count_sessions()
    return OK
end

-- Leases and records

local function lease()
    local name = 'visd:lease:' .. kind .. ':' .. key
    local old = call('HMGET', name, 'kept', 'serial', 'note')
    local is_kept = old[1] and tonumber(old[1]) > now
    answer[SERIAL], answer[FOUND] = is_kept and old[2] or take_serials(1), is_kept and old[3] or ''
    if (holder_of(kind, key) or holder) ~= holder then
        return CONFLICT
    end
    answer[FOUND] = value ~= '' and value or answer[FOUND]
    call('HSET', name, 'holder', holder, 'held', digits(now + held_ms),
        'kept', digits(now + kept_ms), 'serial', answer[SERIAL], 'note', answer[FOUND])
    call('PEXPIRE', name, kept_ms)
    return OK
end

local function write_record()
    local name = 'visd:records:' .. owner
    local old = call('HGET', name, id)
    if tonumber(version) ~= ANY_VERSION and version ~= (old and string.sub(old, 1, 16) or '0') then
        return CONFLICT
    elseif not old and value ~= '' and limit > 0 and call('HLEN', name) >= limit then
        return TOO_LARGE
    elseif value == '' then
        call('HDEL', name, id)
    end
    post_all()
    answer[VERSION] = answer[LATEST]
    if value ~= '' then
        call('HSET', name, id, answer[LATEST] .. value)
    end
    return OK
end

local function list_records()
    for _, name in ipairs(call('HKEYS', 'visd:records:' .. owner)) do
        if string.sub(name, 1, #id) == id then
            local stored = call('HGET', 'visd:records:' .. owner, name)
            add_entry(owner, name, string.sub(stored, 1, 16), 0, string.sub(stored, 17))
        end
    end
    return OK
end

local verbs = {
    load_due = load_due, create = create, commit = commit, touch = touch,
    delete = erase, expire = function() return erase(true) end, read_reply = read_reply,
    list = list, list_lasting = list_lasting, sweep = sweep, lease = lease,
    write_record = write_record, list_records = list_records, post = post_all,
    read_journal = read_journal,
}
answer[1] = verbs[verb]()
if answer[1] ~= OK then
    call('DEL', 'visd:new-state', 'visd:new-reply')
end

-- The other replicas need not wait for their next look.
local has_posted = verb ~= 'read_journal' and answer[LATEST] ~= 0
if answer[1] == OK and (has_posted or verb == 'commit') then
    redis.pcall('PUBLISH', channel, table.concat({holder, has_posted and 1 or 0, owner, id}, '\0'))
end
return answer
