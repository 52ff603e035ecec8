//! What the fleet keeps on its server, and the commands that reach it.
//!
//! The snapshot is a hash whose fields are rows. The server never compares them: a writer adds
//! its rows and drops those that they replace, and nodes merge whatever they find. The stream has
//! one event for each write, which names the event before it, so that a gap shows. The id of the
//! last event, the head, is a field of the snapshot, so that the two are lost or restored together.

use std::time::Duration;

use redis::Connection;
use redis::streams::StreamReadReply;

use super::connect::{Address, FleetOptions, REPLY_TIMEOUT};
use crate::live::batch::FleetWrite;
use crate::live::error::LiveError;
use crate::live::history::ChangeOrigin;
use crate::live::row::ERASURE_PREFIX;

const SNAPSHOT: &str = "bloomgate:v1:snapshot";
const STREAM: &str = "bloomgate:v1:stream";
/// The stream is cut each time it has grown by this, so it holds four times as much at most.
const GROWTH_BYTES: usize = 4 << 20;
const HEAD: &str = "head";
const EVENTS_PER_READ: usize = 100;
const ROWS_PER_COMMAND: usize = 5000;
const LONGEST_BLOCK: Duration = Duration::from_secs(1);
/// The extra time allowed for each row of a write. It is far more than a server needs.
const TIME_PER_ROW: Duration = Duration::from_micros(50);

/// The script for every write. Its arguments are the required head or an empty text, the new rows,
/// the obsolete ones, their origin, whether to empty the stream, and [`GROWTH_BYTES`].
///
/// Each event carries the count of events and bytes since the stream was last cut by size. A key
/// for that would be one more for the ACL to permit, and version 0.3 takes any other field of the
/// snapshot for a row.
///
/// A change larger than `GROWTH_BYTES` leaves a gap in the stream, so the nodes read it from the
/// snapshot. Only a cut to length 0 frees the bytes of all events. The trim by age may fail, since
/// Redis before 6.2 lacks it, and must not refuse a change that is already written.
const APPEND: &str = r"
local head = redis.call('HGET', KEYS[1], 'head') or ''
if ARGV[1] ~= '' and ARGV[1] ~= head then return false end
local fresh = 0
for row in string.gmatch(ARGV[2], '[^\n]+') do
  fresh = fresh + redis.call('HSET', KEYS[1], row, '')
end
for row in string.gmatch(ARGV[3], '[^\n]+') do redis.call('HDEL', KEYS[1], row) end
if ARGV[5] == '1' then
  redis.call('XADD', KEYS[2], 'MAXLEN', 0, '*', 'after', '')
elseif fresh == 0 and head ~= '' then
  return {head, head}
end
local after, rows, limit, length = head, ARGV[2], tonumber(ARGV[6]), 10000
if #rows > limit then after, rows = '', '' end
local last, millis, serial = {}, string.match(head, '(%d+)-(%d+)')
if millis then
  local before = serial == '0' and string.format('%.0f', millis - 1) .. '-18446744073709551615'
    or millis .. '-' .. (serial - 1)
  local read = redis.pcall('XREAD', 'COUNT', 1, 'STREAMS', KEYS[2], before)
  local fields = read and read[1] and read[1][2][1][2] or {}
  for at = 1, #fields, 2 do last[fields[at]] = fields[at + 1] end
end
local events, bytes = (last.events or 0) + 1, (last.bytes or 0) + #rows + #ARGV[4]
if bytes > limit then length, events, bytes = math.min(events, length), 0, 0 end
local id = redis.call('XADD', KEYS[2], 'MAXLEN', length, '*', 'after', after, 'rows', rows,
  'origin', ARGV[4], 'events', events, 'bytes', bytes)
redis.call('HSET', KEYS[1], 'head', id)
redis.pcall('XTRIM', KEYS[2], 'MINID', string.format('%.0f', string.match(id, '%d+') - 86400000))
return {head, id}
";

pub struct Server {
    connection: Connection,
    pub address: Address,
}

pub struct StreamEvent {
    pub id: String,
    /// The id of the event before.
    pub after: String,
    /// The rows, one on each line.
    pub rows: String,
    pub origin: Option<ChangeOrigin>,
}

/// The head before and after a write.
pub struct Appended {
    pub after: String,
    pub head: String,
}

impl Server {
    pub fn connect(options: &FleetOptions) -> Result<Self, LiveError> {
        let address = options.locate()?;
        Ok(Self { connection: options.connect(&address)?, address })
    }

    /// Writes the rows and an event. Returns `None`, and writes nothing, if the head is not the
    /// required one. An erasure also deletes all earlier events.
    pub fn append(
        &mut self,
        outbox: &FleetWrite,
        required_head: Option<&str>,
    ) -> redis::RedisResult<Option<Appended>> {
        self.write(
            outbox,
            required_head,
            outbox.new.iter().any(|row| row.starts_with(ERASURE_PREFIX)),
        )
    }

    pub fn empty_stream(&mut self) -> Result<(), LiveError> {
        Ok(self.write(&FleetWrite::default(), None, true).map(drop)?)
    }

    /// Whether the server has a memory limit, and may meet it by dropping keys that never expire.
    /// It is false for a user who may not run `INFO`.
    pub fn may_evict(&mut self) -> bool {
        let info = redis::cmd("INFO").arg("memory").query::<redis::InfoDict>(&mut self.connection);
        info.is_ok_and(|info| {
            info.get::<u64>("maxmemory") > Some(0)
                && info
                    .get::<String>("maxmemory_policy")
                    .is_some_and(|it| it.starts_with("allkeys"))
        })
    }

    fn write(
        &mut self,
        outbox: &FleetWrite,
        required_head: Option<&str>,
        empties_stream: bool,
    ) -> redis::RedisResult<Option<Appended>> {
        let rows = u32::try_from(outbox.new.len()).unwrap_or(u32::MAX);
        self.connection.set_read_timeout(Some(REPLY_TIMEOUT + TIME_PER_ROW * rows))?;
        let heads: Option<(String, String)> = redis::cmd("EVAL")
            .arg((APPEND, 2, SNAPSHOT, STREAM, required_head.unwrap_or_default()))
            .arg((outbox.new.join("\n"), outbox.obsolete.join("\n")))
            .arg(outbox.origin.as_ref().map(ChangeOrigin::to_wire).unwrap_or_default())
            .arg((empties_stream, GROWTH_BYTES))
            .query(&mut self.connection)?;
        self.connection.set_read_timeout(Some(REPLY_TIMEOUT))?;
        Ok(heads.map(|(after, head)| Appended { after, head }))
    }

    /// Gives an empty server its first event, and returns the head.
    pub fn prepare(&mut self) -> Result<String, LiveError> {
        Ok(self.append(&FleetWrite::default(), None)?.map(|done| done.head).unwrap_or_default())
    }

    pub fn head(&mut self) -> Result<Option<String>, LiveError> {
        Ok(redis::cmd("HGET").arg((SNAPSHOT, HEAD)).query(&mut self.connection)?)
    }

    /// Reads the next few events after the cursor.
    pub fn events_after(&mut self, cursor: &str) -> Result<Vec<StreamEvent>, LiveError> {
        let reply: Option<StreamReadReply> = redis::cmd("XREAD")
            .arg(("COUNT", EVENTS_PER_READ, "STREAMS", STREAM, cursor))
            .query(&mut self.connection)?;
        let events = reply.into_iter().flat_map(|reply| reply.keys).flat_map(|stream| stream.ids);
        let events = events.map(|event| StreamEvent {
            after: event.get("after").unwrap_or_default(),
            rows: event.get("rows").unwrap_or_default(),
            origin: event.get::<String>("origin").as_deref().and_then(ChangeOrigin::from_wire),
            id: event.id,
        });
        Ok(events.collect())
    }

    /// Returns when there is an event after the cursor, or a little time has passed.
    pub fn wait(&mut self, cursor: &str) -> Result<(), LiveError> {
        let millis = LONGEST_BLOCK.as_millis() as u64;
        let mut wait = redis::cmd("XREAD");
        wait.arg(("COUNT", 1, "BLOCK", millis, "STREAMS", STREAM, cursor));
        Ok(wait.exec(&mut self.connection)?)
    }

    /// Reads some rows of the snapshot, and returns the position to go on from. A scan starts and
    /// ends at 0.
    pub fn scan(&mut self, from: u64) -> Result<(u64, Vec<String>), LiveError> {
        let (next, fields): (u64, Vec<(String, String)>) = redis::cmd("HSCAN")
            .arg((SNAPSHOT, from, "COUNT", ROWS_PER_COMMAND))
            .query(&mut self.connection)?;
        Ok((next, fields.into_iter().map(|(row, _)| row).filter(|row| row != HEAD).collect()))
    }

    /// Returns those of the rows that the snapshot does not hold.
    pub fn lacking(&mut self, rows: Vec<String>) -> Result<Vec<String>, LiveError> {
        let values: Vec<Option<String>> =
            redis::cmd("HMGET").arg(SNAPSHOT).arg(&rows).query(&mut self.connection)?;
        Ok(rows
            .into_iter()
            .zip(values)
            .filter(|(_, held)| held.is_none())
            .map(|(row, _)| row)
            .collect())
    }

    pub fn delete(&mut self, rows: &[String]) -> Result<(), LiveError> {
        for rows in rows.chunks(ROWS_PER_COMMAND) {
            redis::cmd("HDEL").arg(SNAPSHOT).arg(rows).exec(&mut self.connection)?;
        }
        Ok(())
    }
}
