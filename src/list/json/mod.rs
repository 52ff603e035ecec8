//! JSON: an array of entries or of objects, perhaps inside an object, or one value a line.

mod document;
mod value;

use std::ops::Range;
use std::sync::Arc;

use super::cell::{self, Content};
use super::columns::{ANY, Meaning, ValueKind, fields_of, is_same_title, is_sender_title};
use super::input::{InputBuffer, count_lines, whole_lines};
use super::layout::{Layout, SAMPLE_ROWS};
use super::row::{self, Cells};
use super::tail::Tail;
use super::words::trim;
use super::{Cause, FileError, Out, ReadOptions, Sink, text};
use crate::entry::Effect;
use crate::text::lossy;
use value::{Fields, Value};

/// The most fields whose values are sampled. Others count by their names alone.
const MAX_SAMPLED_FIELDS: usize = 100;

/// Cuts JSON into batches of elements.
pub struct Framer {
    source: Source,
    options: ReadOptions,
    /// Worked out from the first objects; `None` before the first batch.
    layout: Option<Arc<Layout>>,
}

enum Source {
    Lines { buffer: InputBuffer, next_line: u64 },
    Document(document::Batches),
}

/// The texts of some elements, end to end.
#[derive(Default)]
struct Elements {
    text: String,
    all: Vec<Element>,
}

/// One entry or object of the list.
struct Element {
    range: Range<usize>,
    line: u64,
    role: Role,
}

/// What the keys around an array say about its elements.
#[derive(Clone, Copy)]
struct Role {
    /// `Some` if a key such as "allow" or "blocklist" says what the entries do.
    allows: Option<bool>,
    kind: ValueKind,
    /// Set if the array is not the one to read, as when `column` names another. Then only objects
    /// with the named field count.
    is_aside: bool,
}

impl Role {
    const PLAIN: Self = Self { allows: None, kind: ANY, is_aside: false };
}

/// A batch of elements.
pub struct Batch {
    elements: Elements,
    layout: Arc<Layout>,
}

/// Whether the start of a file looks like a JSON array or object.
pub fn is_json(head: &str) -> bool {
    let mut marks = after_comments(head).bytes().filter(|byte| !byte.is_ascii_whitespace());
    matches!(
        (marks.next(), marks.next()),
        (Some(b'['), Some(b'"' | b'{' | b'[' | b']') | None)
            | (Some(b'{'), Some(b'"' | b'}') | None)
    )
}

/// Whether the text starts with a comment. JSON has none, but lists that are kept by hand do.
fn is_comment(text: &str) -> bool {
    text.starts_with('#') || text.starts_with("//")
}

fn after_comments(mut text: &str) -> &str {
    while is_comment(text.trim_start()) {
        text = text.trim_start().split_once('\n').map_or("", |(_, rest)| rest);
    }
    text.trim_start()
}

/// How the values of a JSON file are arranged.
enum Shape {
    /// An array, or arrays inside objects.
    Document,
    /// One object after another, on any number of lines.
    Sequence,
    /// One value on each line.
    Lines,
}

/// Tells how the JSON is arranged. An object at the start is either the first of many, or a wrapper
/// around the list.
fn shape(head: &str, chosen: Option<&str>) -> Result<Shape, FileError> {
    let head = after_comments(head);
    let mut values = serde_json::Deserializer::from_str(head).into_iter();
    let first = match values.next() {
        Some(Ok(Value::Object(fields))) => fields,
        _ if head.is_empty() || head.starts_with('"') => return Ok(Shape::Lines),
        _ => return Ok(Shape::Document),
    };
    let (text, rest) = head.split_at(values.byte_offset());
    let names_entry = first.iter().any(|(name, value)| {
        matches!(value, Value::Text(text) if Content::of(text).is_address())
            && chosen.map_or_else(|| is_sender_title(name), |it| is_same_title(it, name))
    });
    let has_array = |test| first.iter().any(|(_, value)| value.has_array(test));
    let lists_entries = |array: &[Value]| {
        array
            .iter()
            .any(|it| matches!(it, Value::Object(_)) || Content::of(&it.as_cell()).is_entry())
    };
    if rest.trim().is_empty() {
        if !names_entry && has_array(|_| true) {
            return Ok(Shape::Document);
        }
        if chosen.is_none() && has_array(lists_entries) {
            return Err(FileError::WhichField);
        }
    }
    let is_alone_on_line = rest.lines().next().is_none_or(|after| after.trim().is_empty());
    Ok(if is_alone_on_line && !text.contains('\n') { Shape::Lines } else { Shape::Sequence })
}

impl Framer {
    pub fn new(buffer: InputBuffer, options: &ReadOptions) -> Result<Self, FileError> {
        let chosen = options.all_columns().sender;
        let source = match shape(&buffer.head(), chosen.as_deref())? {
            Shape::Lines => Source::Lines { buffer, next_line: 1 },
            Shape::Sequence => Source::Document(document::spawn(buffer, true, chosen)?),
            Shape::Document => Source::Document(document::spawn(buffer, false, chosen)?),
        };
        Ok(Self { source, options: options.clone(), layout: None })
    }

    pub fn next_line(&self) -> Option<u64> {
        if let Source::Lines { next_line, .. } = self.source { Some(next_line) } else { None }
    }

    /// See [`super::Reader::last_line`]. It reads the first batch, which decides the layout.
    pub fn last_line(&mut self, end: &[u8]) -> Result<Option<usize>, FileError> {
        let has_layout = self.next()?.is_some_and(|first| !first.layout.titles.is_empty());
        let has_more = matches!(&self.source, Source::Lines { buffer, .. } if !buffer.at_end());
        Ok(memchr::memrchr(b'\n', end).filter(|_| has_layout && has_more).map(|at| at + 1))
    }

    pub fn resume(&mut self, buffer: InputBuffer, next_line: u64) {
        self.source = Source::Lines { buffer, next_line };
    }

    pub fn next(&mut self) -> Result<Option<Batch>, FileError> {
        let elements = match &mut self.source {
            Source::Document(batches) => batches.recv().ok().transpose()?,
            Source::Lines { buffer, next_line } => lines(buffer, next_line)?,
        };
        let Some(elements) = elements else { return Ok(None) };
        let layout = match self.layout.take().filter(|layout| !layout.titles.is_empty()) {
            Some(layout) => layout,
            None => Arc::new(elements.layout(&self.options)?),
        };
        Ok(Some(Batch { elements, layout: self.layout.insert(layout).clone() }))
    }
}

/// Takes the next batch of JSON Lines.
fn lines(buffer: &mut InputBuffer, next_line: &mut u64) -> Result<Option<Elements>, FileError> {
    let bytes = buffer.take_whole(*next_line, whole_lines)?;
    let Some(bytes) = bytes else { return Ok(None) };
    let (text, mut start) = (lossy(&bytes).into_owned(), 0);
    let ends = memchr::memchr_iter(b'\n', text.as_bytes()).chain([text.len()]);
    let ranges = ends.map(|end| std::mem::replace(&mut start, end + 1)..end);
    let all =
        ranges.zip(*next_line..).map(|(range, line)| Element { range, line, role: Role::PLAIN });
    let all = all.collect();
    *next_line += count_lines(&bytes);
    Ok(Some(Elements { text, all }))
}

impl Elements {
    fn iter(&self) -> impl Iterator<Item = (&str, &Element)> {
        self.all.iter().map(|element| (trim(&self.text[element.range.clone()]), element))
    }

    /// Works out a layout by reading the first objects as the rows of a table.
    fn layout(&self, options: &ReadOptions) -> Result<Layout, FileError> {
        let (mut titles, mut rows) = (Vec::<String>::new(), Vec::new());
        let is_chosen = !options.all_columns().is_empty();
        let objects = self
            .iter()
            .filter(|(text, it)| text.starts_with('{') && (is_chosen || !it.role.is_aside));
        let values = objects.take(SAMPLE_ROWS).filter_map(|it| serde_json::from_str(it.0).ok());
        for value in values.collect::<Vec<_>>() {
            for fields in records(&value).into_iter().take(SAMPLE_ROWS - rows.len()) {
                for (name, _) in fields {
                    if titles.len() < MAX_SAMPLED_FIELDS && !titles.iter().any(|it| it == name) {
                        titles.push(name.to_string());
                    }
                }
                let cell = |title| fields.iter().find(|it| it.0 == title).map(|it| it.1.as_cell());
                rows.push(titles.iter().map(|it| cell(&**it).unwrap_or_default().into()).collect());
            }
        }
        Layout::new(titles, &rows, options, false)
    }
}

/// The objects that are rows: the value itself, or the attributes of a MISP event or object.
fn records<'v>(value: &'v Value) -> smallvec::SmallVec<[&'v Fields<'v>; 1]> {
    let event = value.get("Event").filter(|it| it.get("Attribute").is_some()).unwrap_or(value);
    match (value, event.get("Attribute")) {
        (Value::Array(values), _) => values.iter().flat_map(records).collect(),
        (_, Some(attributes @ Value::Array(_))) => {
            [attributes].into_iter().chain(event.get("Object")).flat_map(records).collect()
        }
        (Value::Object(fields), _) => [fields].into(),
        _ => Default::default(),
    }
}

impl Batch {
    pub fn parse(&self, sink: Sink) {
        for (text, &Element { line, role, .. }) in self.elements.iter() {
            let out = &mut self.layout.out(line, text, sink);
            if let Err(cause) = self.read(role, out) {
                out.problem(&cause);
            }
        }
    }

    #[inline]
    fn read(&self, role: Role, out: &mut Out) -> Result<(), Cause> {
        if out.text.is_empty() || is_comment(out.text) {
            return Ok(());
        }
        let side = role.allows.map(|allows| if allows { Effect::Allow } else { Effect::Block });
        match serde_json::from_str(out.text).map_err(|_| Cause::JsonLine)? {
            object @ Value::Object(_) => self.object(&object, role, side, out),
            Value::Null => {}
            _ if role.is_aside => {}
            // Only an object can say whose entry it is.
            Value::Text(_) if self.layout.has_owners => return Err(Cause::NoOwner),
            Value::Text(text) => match (fields_of(role.kind, out.fields), side) {
                (None, _) => out.skip(row::OTHER_FIELD),
                (Some(fields), None) => {
                    text::read_alone(&mut Out { text: &text, fields, sink: out.sink, ..*out });
                }
                (Some(fields), Some(side)) => {
                    out.fields = fields;
                    return cell::emit(trim(&text), Tail::of(side), out);
                }
            },
            _ => return Err(Cause::JsonValue),
        }
        Ok(())
    }

    fn object(&self, object: &Value, role: Role, side: Option<Effect<'static>>, out: &mut Out) {
        let (all, effect) = (records(object), side.unwrap_or(Effect::Listed));
        for &record in &all {
            let is_chosen = |name| self.layout.columns.named().any(|it| is_same_title(it.0, name));
            if role.is_aside && !record.iter().any(|(name, _)| is_chosen(name)) {
                continue;
            }
            // Quote the attribute's value in reports: a whole event would not show which one is
            // meant.
            let value = record.iter().find(|it| all.len() > 1 && it.0 == "value");
            let value = value.map(|(_, value)| value.as_cell());
            let text = value.as_deref().unwrap_or(out.text);
            let out = &mut self.layout.out(out.number, text, out.sink);
            if let Err(cause) = self.record(record, &effect, out) {
                out.problem(&cause);
            }
        }
    }

    #[inline]
    fn record(&self, record: &Fields, effect: &Effect, out: &mut Out) -> Result<(), Cause> {
        let (layout, mut cells, mut several) = (&*self.layout, Cells::new(), None);
        for (name, value) in record {
            let sampled = layout.titles.iter().position(|title| title == name);
            let meaning = sampled.map_or_else(|| layout.meaning_of(name), |at| layout.meanings[at]);
            match (meaning, value) {
                (Meaning::Remark | Meaning::Unknown, _) => {}
                (Meaning::Entry(..), Value::Array(values)) => several = Some((meaning, values)),
                (Meaning::Entry(..), Value::Object(inner)) => {
                    let named = inner.iter().filter(|(name, _)| is_sender_title(name));
                    cells.extend(named.map(|(_, value)| (meaning, value.as_cell())));
                }
                (Meaning::Status | Meaning::Severity, Value::Array(_) | Value::Object(_)) => {}
                // Pass on a text that is no time, so that the expiry counts as unreadable.
                (Meaning::Expiry, Value::Array(_) | Value::Object(_)) => {
                    cells.push((meaning, "?".into()))
                }
                (_, Value::Array(_) | Value::Object(_)) => return Err(Cause::JsonValue),
                _ => cells.push((meaning, value.as_cell())),
            }
        }
        let mut read = |cells: &Cells| match row::read(cells, layout, effect.clone(), out) {
            Err(Cause::NoSender) => Err(Cause::NoField),
            read => read,
        };
        let Some((meaning, values)) = several else { return read(&cells) };
        let with =
            |value| cells.iter().cloned().chain([(meaning, Value::as_cell(value))]).collect();
        values.iter().map(|value| read(&with(value))).reduce(Result::and).unwrap_or(Ok(()))
    }
}
