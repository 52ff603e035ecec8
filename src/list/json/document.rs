//! Streaming the elements of a JSON document through `serde_json`.
//!
//! The parser cannot be paused between elements, so it runs on its own thread and sends batches.

use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::{fmt, io, mem, thread};

use regex::Regex;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::{Element, Elements, Role};
use crate::entry::Effect;
use crate::list::columns::{ANY, Meaning, allow_or_block, is_same_title, meaning};
use crate::list::input::{InputBuffer, count_lines};
use crate::list::{FileError, MAX_LINE_BYTES, Problem};
use crate::text::{lossy, regex};

const BATCH_BYTES: usize = 1 << 20;

pub type Batches = Receiver<Result<Elements, FileError>>;

/// Starts a thread that sends the elements in batches. They are those of the arrays in one document
/// or, with `is_sequence`, the values that follow each other. `chosen` names the array, or a field
/// of its objects.
pub fn spawn(
    buffer: InputBuffer,
    is_sequence: bool,
    chosen: Option<String>,
) -> io::Result<Batches> {
    let (batches, receiver) = sync_channel(1);
    let read = move || {
        let progress = &Progress { line: Cell::new(1), ..Progress::default() };
        let (batch, keys, first_array) = Default::default();
        let mut walk =
            Walker { progress, batches, batch, chosen, keys, first_array, has_array: false };
        let input = Input { buffer, progress, bytes: Vec::new().into_iter() };
        let mut json = serde_json::Deserializer::from_reader(input);
        let result = match is_sequence {
            true => {
                json.into_iter::<Box<RawValue>>().try_for_each(|it| walk.add(&it?, Role::PLAIN))
            }
            false => walk.deserialize(&mut json).and_then(|()| json.end()),
        };
        _ = walk.batches.send(match result {
            Ok(()) if is_sequence || walk.has_array => Ok(walk.batch),
            Ok(()) => Err(FileError::NoArray),
            Err(error) if error.is_eof() => Err(FileError::JsonCutOff),
            Err(error) => {
                Err(progress.fault.take().unwrap_or(FileError::Json(error.line() as u64)))
            }
        });
    };
    thread::Builder::new().name("json".into()).spawn(read)?;
    Ok(receiver)
}

/// The state that [`Input`] and [`Walker`] share, on the two sides of the parser.
#[derive(Default)]
struct Progress {
    line: Cell<u64>,
    bytes_since_element: Cell<usize>,
    fault: Cell<Option<FileError>>,
}

/// Feeds the parser, counts lines and drops comments.
struct Input<'a> {
    buffer: InputBuffer,
    progress: &'a Progress,
    bytes: std::vec::IntoIter<u8>,
}

impl Input<'_> {
    /// Takes the next lines, without the comments that lists kept by hand have.
    #[cold]
    fn refill(&mut self) -> Result<Option<u8>, FileError> {
        // No JSON string holds a line break, so neither form of comment can be part of one.
        static COMMENT: LazyLock<Regex> =
            LazyLock::new(|| regex(r#"(?m)^[ \t]*(?:#|//).*|(?:#|//)[^"\n]*(\n)"#));
        let Progress { line, bytes_since_element: pending, .. } = self.progress;
        if pending.get() > MAX_LINE_BYTES {
            return Err(FileError::LongLine(line.get()));
        }
        let bytes = self.buffer.take_whole(line.get(), |bytes, at_end| {
            let last = |byte| memchr::memrchr(byte, bytes).filter(|&at| at > 0);
            Ok(if at_end { Some(bytes.len()) } else { last(b'\n').or_else(|| last(b'"')) })
        })?;
        let Some(mut bytes) = bytes else { return Ok(None) };
        pending.set(pending.get() + bytes.len());
        // The last line may be a comment too.
        let ending = if self.buffer.at_end() { "\n" } else { "" };
        bytes.extend(ending.bytes());
        let text = lossy(&bytes);
        let text = COMMENT.replace_all(&text, "$1");
        self.bytes = Vec::from(&text[..text.len() - ending.len()]).into_iter();
        self.bytes.next().map_or_else(|| self.refill(), |byte| Ok(Some(byte)))
    }
}

/// Gives one byte at a time, which is how `serde_json` asks, so that the line count is always the
/// parser's.
impl io::Read for Input<'_> {
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let next = self.bytes.next().map_or_else(|| self.refill(), |byte| Ok(Some(byte)));
        let next = next.map_err(|fault| {
            self.progress.fault.set(Some(fault));
            io::ErrorKind::InvalidData
        })?;
        let Some(byte) = next else { return Ok(0) };
        self.progress.line.set(self.progress.line.get() + u64::from(byte == b'\n'));
        buffer[0] = byte;
        Ok(1)
    }
}

/// Walks the document, and collects the elements of its arrays.
struct Walker<'a> {
    progress: &'a Progress,
    batches: SyncSender<Result<Elements, FileError>>,
    batch: Elements,
    chosen: Option<String>,
    /// The path to the current value.
    keys: Vec<String>,
    /// The first array that had elements: its path, and whether that tells what it holds.
    first_array: Option<(Vec<String>, bool)>,
    has_array: bool,
}

impl Walker<'_> {
    fn fail<T, E: Error>(&self, fault: FileError) -> Result<T, E> {
        self.progress.fault.set(Some(fault));
        Err(E::custom("refused"))
    }

    #[inline]
    fn add<E: Error>(&mut self, element: &RawValue, role: Role) -> Result<(), E> {
        let (text, start) = (element.get(), self.batch.text.len());
        let breaks = if text.starts_with('"') { 0 } else { count_lines(text.as_bytes()) };
        let (range, line) = (start..start + text.len(), self.progress.line.get() - breaks);
        self.batch.text += text;
        self.batch.all.push(Element { range, line, role });
        if self.batch.text.len() >= BATCH_BYTES {
            self.batches.send(Ok(mem::take(&mut self.batch))).map_err(E::custom)?;
        }
        self.progress.bytes_since_element.set(0);
        Ok(())
    }

    /// What the keys say about the array that starts here.
    fn role(&self) -> Role {
        let keys = || self.keys.iter().rev();
        let is_chosen = self.chosen.as_ref().map(|it| keys().any(|key| is_same_title(it, key)));
        // A MISP event also lists its tags and related events.
        let is_about_event = matches!(&self.keys[..], [event, key, ..]
            if event == "Event" && key != "Attribute" && key != "Object");
        let kind = match keys().next().map(|key| meaning(key)) {
            Some(Meaning::Entry(_, kind) | Meaning::Condition(kind)) => kind,
            _ => ANY,
        };
        Role {
            allows: keys().find_map(|key| allow_or_block(key)).map(|it| it == Effect::Allow),
            kind,
            is_aside: is_about_event || is_chosen == Some(false) && !self.keys.is_empty(),
        }
    }

    /// Checks that the array that starts here may be read. Several are read only if their names
    /// tell what each holds, and none names an owner.
    fn check_array<E: Error>(&mut self, role: Role) -> Result<(), E> {
        let Some(key) = self.keys.last().filter(|_| self.chosen.is_none() && !role.is_aside) else {
            return Ok(());
        };
        let is_clear = role.allows.is_some()
            || matches!(meaning(key), Meaning::Entry(..) | Meaning::Condition(_))
            || self.keys[0] == "Event";
        let is_owner = |key: &&String| {
            key.contains(['@', '.']) || matches!(meaning(key), Meaning::Recipient | Meaning::User)
        };
        if let Some(owner) = self.keys.iter().find(is_owner) {
            return self.fail(FileError::OwnerKey(Problem::excerpt(owner)));
        }
        let (first, was_clear) = &*self.first_array.get_or_insert((self.keys.clone(), is_clear));
        // `{"ann": {"block": [...]}, "bo": {"block": [...]}}` differs only in unknown names.
        let told = |path: &[String]| {
            (path.iter().rev().find_map(|it| allow_or_block(it)), path.last().cloned())
        };
        if *first != self.keys && (!was_clear || !is_clear || told(first) == told(&self.keys)) {
            let [old, new] = [first, &self.keys].map(|path| Problem::excerpt(&path.join(".")));
            return self.fail(FileError::WhichArray(old, new));
        }
        Ok(())
    }
}

/// Treats a trailing comma as the end of its array or object. It is the commonest mistake in JSON
/// that is written by hand, and leaves no doubt.
fn allow_trailing_comma<T, E: Error>(next: Result<Option<T>, E>) -> Result<Option<T>, E> {
    next.or_else(|e| if e.to_string().starts_with("trailing comma") { Ok(None) } else { Err(e) })
}

impl<'de> DeserializeSeed<'de> for &mut Walker<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

/// Passes over the values around the arrays.
macro_rules! ignore {
    ($($method:ident($($kind:ty)?)),*) => {
        $(fn $method<E: Error>(self $(, _: $kind)?) -> Result<(), E> { Ok(()) })*
    };
}

impl<'de> Visitor<'de> for &mut Walker<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    ignore!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64));

    /// Refuses a document that names its owner: `{"mailbox": "ann@example.org", "blocked": [...]}`
    /// is no list for everybody.
    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        let is_owner = |key: &&String| match meaning(key) {
            Meaning::Recipient | Meaning::User => text.contains('@') && self.chosen.is_none(),
            _ => false,
        };
        let owner = self.keys.last().filter(is_owner);
        owner.map_or(Ok(()), |key| self.fail(FileError::OwnerKey(Problem::excerpt(key))))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        while let Some(key) = allow_trailing_comma(object.next_key())? {
            self.progress.bytes_since_element.set(0);
            self.keys.push(key);
            object.next_value_seed(&mut *self)?;
            self.keys.pop();
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<(), A::Error> {
        let (role, mut is_first) = (self.role(), true);
        self.has_array = true;
        while let Some(element) = allow_trailing_comma(array.next_element::<Box<RawValue>>())? {
            if mem::take(&mut is_first) {
                self.check_array(role)?;
            }
            self.add(&element, role)?;
        }
        Ok(())
    }
}
