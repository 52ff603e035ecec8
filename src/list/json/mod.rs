//! JSON: an array of senders or of objects, perhaps inside an object, or one value a line.

mod scan;
mod value;

use std::ops::Range;
use std::sync::Arc;

use super::columns::{Meaning, meaning};
use super::input::{Window, count_lines};
use super::tail::Tail;
use super::words::trim;
use super::{Cause, Fault, Out, Sink, row, text};
use crate::entry::Effect;
use crate::text::lossy;
use scan::{Scanner, Shape};
use value::{Fields, Value};

pub struct Framer {
    window: Window,
    scanner: Scanner,
    chosen: Option<Arc<str>>,
}

/// One sender or object of the list.
struct Element {
    range: Range<usize>,
    line: u64,
    role: Role,
}

/// What the keys around an array say about its elements.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Listed,
    Allow,
    Block,
    /// The user chose another name, so only objects with that field count.
    Aside,
}

pub struct Part {
    bytes: Vec<u8>,
    elements: Vec<Element>,
    chosen: Option<Arc<str>>,
}

pub fn is_json(head: &str) -> bool {
    let mut marks = after_comments(head).bytes().filter(|byte| !byte.is_ascii_whitespace());
    matches!(
        (marks.next(), marks.next()),
        (Some(b'['), Some(b'"' | b'{' | b'[' | b']') | None)
            | (Some(b'{'), Some(b'"' | b'}') | None)
    )
}

/// JSON has none, but lists that are kept by hand do.
fn is_comment(bytes: &[u8]) -> bool {
    matches!(bytes, [b'#', ..] | [b'/', b'/', ..])
}

fn after_comments(mut text: &str) -> &str {
    while is_comment(text.trim_start().as_bytes()) {
        text = text.trim_start().split_once('\n').map_or("", |(_, rest)| rest);
    }
    text.trim_start()
}

impl Framer {
    /// `chosen` is the `column` setting.
    pub fn new(window: Window, chosen: Option<&str>) -> Result<Self, Fault> {
        let shape = shape(&window.head(), chosen)?;
        let chosen = chosen.map(Arc::from);
        Ok(Self { window, scanner: Scanner::new(shape, chosen.clone()), chosen })
    }

    pub fn next(&mut self) -> Result<Option<Part>, Fault> {
        let mut elements = Vec::new();
        let bytes = self.window.take_whole(self.scanner.line(), |bytes, at_end| {
            let length = self.scanner.scan(bytes, at_end, &mut elements)?;
            Ok((length > 0 || at_end).then_some(length))
        })?;
        Ok(bytes.map(|bytes| Part { bytes, elements, chosen: self.chosen.clone() }))
    }
}

/// An object at the start is either the first of many or a wrapper around the list.
fn shape(head: &str, chosen: Option<&str>) -> Result<Shape, Fault> {
    let (whole, head) = (head, after_comments(head));
    let mut values = serde_json::Deserializer::from_str(head).into_iter();
    let first = match values.next() {
        Some(Ok(Value::Object(fields))) => fields,
        _ if head.starts_with(['[', '{']) => return Ok(Shape::Document),
        _ if head.is_empty() || head.starts_with('"') => return Ok(Shape::Lines),
        _ => {
            return Err(Fault::Json(
                1 + count_lines(&whole.as_bytes()[..whole.len() - head.len()]),
            ));
        }
    };
    let (text, rest) = head.split_at(values.byte_offset());
    let names_sender = first.iter().any(|(name, value)| {
        matches!(value, Value::Text(text) if row::holds_sender(text))
            && matches!(meaning(name, chosen), Some(Meaning::Sender(_)))
    });
    let has_array = |test| first.iter().any(|(_, value)| value.has_array(test));
    if rest.trim().is_empty() {
        if !names_sender && has_array(|_| true) {
            return Ok(Shape::Document);
        }
        if chosen.is_none() && has_array(lists_senders) {
            return Err(Fault::WhichField);
        }
    }
    let is_alone_on_line = rest.lines().next().is_none_or(|after| after.trim().is_empty());
    Ok(if is_alone_on_line && !text.contains('\n') { Shape::Lines } else { Shape::Objects })
}

fn lists_senders(array: &[Value]) -> bool {
    array.iter().any(|value| match value {
        Value::Text(text) => row::holds_sender(text),
        value => matches!(value, Value::Object(_)),
    })
}

impl Part {
    pub fn parse(&self, sink: Sink) {
        for Element { range, line, role } in &self.elements {
            let text = &lossy(&self.bytes[range.clone()]);
            let out = &mut Out::new(*line, trim(text), Default::default(), sink);
            if let Err(cause) = self.read(*role, out) {
                out.problem(&cause);
            }
        }
    }

    #[inline]
    fn read(&self, role: Role, out: &mut Out) -> Result<(), Cause> {
        if out.text.is_empty() || is_comment(out.text.as_bytes()) {
            return Ok(());
        }
        let tail = Tail::of(match role {
            Role::Allow => Effect::Allow,
            Role::Block => Effect::Block,
            Role::Listed | Role::Aside => Effect::Listed,
        });
        let chosen = self.chosen.as_deref();
        match (serde_json::from_str(out.text).map_err(|_| Cause::JsonLine)?, role) {
            (Value::Object(fields), _) => object(&fields, chosen, tail, out),
            (Value::Null, _) | (_, Role::Aside) => Ok(()),
            (Value::Text(line), Role::Listed) => {
                text::parse_line(&line, out.number, out.sink);
                Ok(())
            }
            (Value::Text(cell), _) => row::emit(&cell, tail, out),
            _ => Err(Cause::JsonValue),
        }
    }
}

fn object<'a>(
    fields: &'a Fields,
    chosen: Option<&str>,
    mut tail: Tail<'a>,
    out: &mut Out,
) -> Result<(), Cause> {
    let (mut best, mut is_tied) = (None, false);
    for (name, value) in fields {
        match (meaning(name, chosen), value) {
            (None, _) | (_, Value::Null) => {}
            (_, Value::Text(text)) if trim(text).is_empty() => {}
            (Some(Meaning::Sender(clarity)), _) => match best {
                Some((rival, _)) if rival > clarity => {}
                Some((rival, _)) if rival == clarity => is_tied = true,
                _ => (best, is_tied) = (Some((clarity, value)), false),
            },
            (Some(meaning), Value::Text(text)) => row::add_cell(&mut tail, meaning, text)?,
            (Some(Meaning::Enabled), Value::False) => return Err(Cause::SwitchedOff),
            (Some(Meaning::Side | Meaning::Enabled), _) => {}
            (Some(_), _) => return Err(Cause::JsonValue),
        }
    }
    match best {
        Some((_, value)) if !is_tied => senders(value, tail, out),
        Some(_) => Err(Cause::SeveralFields),
        None => Err(Cause::NoField),
    }
}

fn senders(value: &Value, tail: Tail, out: &mut Out) -> Result<(), Cause> {
    match value {
        Value::Text(cell) => row::emit(cell, tail, out),
        Value::Object(fields) => object(fields, None, tail, out),
        Value::Array(values) => {
            let results = values.iter().map(|value| senders(value, tail.clone(), out));
            results.reduce(Result::and).unwrap_or(Ok(()))
        }
        Value::Null | Value::False | Value::Other => Err(Cause::JsonValue),
    }
}
