//! Finding the elements of a JSON list, one window at a time.

use std::sync::Arc;

use serde::de::IgnoredAny;

use super::{Element, Role, is_comment};
use crate::entry::Effect;
use crate::list::columns::{is_same_title, is_sender_title, side};
use crate::list::input::count_lines;
use crate::list::{Fault, Problem};
use crate::text::lossy;

/// As in `serde_json`.
const MAX_DEPTH: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// An array, or arrays inside objects.
    Document,
    /// One object after another, on any number of lines.
    Objects,
    /// One value a line.
    Lines,
}

pub struct Scanner {
    shape: Shape,
    chosen: Option<Arc<str>>,
    line: u64,
    /// The key under which each open object stands.
    objects: Vec<String>,
    last_text: String,
    array: Option<Array>,
    /// The arrays that have given elements.
    read: Vec<Array>,
    has_seen_array: bool,
}

#[derive(Clone, PartialEq, Eq)]
struct Array {
    key: String,
    role: Role,
    is_new: bool,
}

impl Scanner {
    pub fn new(shape: Shape, chosen: Option<Arc<str>>) -> Self {
        let (objects, last_text, read) = Default::default();
        Self {
            shape,
            chosen,
            line: 1,
            objects,
            last_text,
            array: None,
            read,
            has_seen_array: false,
        }
    }

    pub fn line(&self) -> u64 {
        self.line
    }

    /// Adds the whole elements at the start of `bytes`, and says how many bytes it is done with.
    pub fn scan(
        &mut self,
        bytes: &[u8],
        at_end: bool,
        elements: &mut Vec<Element>,
    ) -> Result<usize, Fault> {
        if self.shape == Shape::Lines {
            return Ok(self.lines(bytes, at_end, elements));
        }
        let mut at = 0;
        while let Some(&byte) = bytes.get(at) {
            let is_outside = self.array.is_none() && self.shape == Shape::Document;
            match byte {
                b'\n' => self.line += 1,
                b' ' | b'\t' | b'\r' | b',' => {}
                b':' if is_outside => {}
                _ if is_comment(&bytes[at..]) || &bytes[at..] == b"/" && !at_end => {
                    let length = memchr::memchr(b'\n', &bytes[at..]);
                    let Some(length) = length.or(at_end.then_some(bytes.len() - at)) else { break };
                    at += length - 1;
                }
                b'[' if is_outside => self.open_array(),
                b']' if self.array.is_some() => self.array = None,
                b'{' if is_outside && self.objects.len() < MAX_DEPTH => {
                    self.objects.push(std::mem::take(&mut self.last_text));
                }
                b'}' if is_outside && !self.objects.is_empty() => _ = self.objects.pop(),
                _ => {
                    let Some(length) = self.value_length(&bytes[at..], at_end)? else { break };
                    let (range, line) = (at..at + length, self.line);
                    at = range.end;
                    if byte != b'"' {
                        self.line += count_lines(&bytes[range.clone()]);
                    }
                    if is_outside {
                        self.last_text = lossy(&bytes[range]).trim_matches('"').into();
                    } else {
                        elements.push(Element { range, line, role: self.role()? });
                    }
                    continue;
                }
            }
            at += 1;
        }
        if at_end {
            self.finish()?;
        }
        Ok(at)
    }

    fn lines(&mut self, bytes: &[u8], at_end: bool, elements: &mut Vec<Element>) -> usize {
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', bytes).chain(at_end.then_some(bytes.len())) {
            elements.push(Element { range: start..end, line: self.line, role: Role::Listed });
            self.line += 1;
            start = end + 1;
        }
        start.min(bytes.len())
    }

    /// Nothing if the value may go on beyond the window.
    #[inline]
    fn value_length(&self, bytes: &[u8], at_end: bool) -> Result<Option<usize>, Fault> {
        let mut values = serde_json::Deserializer::from_slice(bytes).into_iter::<IgnoredAny>();
        match values.next() {
            Some(Ok(_)) => Ok(Some(values.byte_offset()).filter(|&n| at_end || n < bytes.len())),
            Some(Err(error)) if at_end && error.is_eof() => Err(Fault::JsonCutOff),
            Some(Err(error)) if !error.is_eof() && (at_end || !ends_in_number(bytes, &error)) => {
                Err(Fault::Json(self.line + error.line().saturating_sub(1) as u64))
            }
            _ => Ok(None),
        }
    }

    fn open_array(&mut self) {
        let key = std::mem::take(&mut self.last_text);
        let keys = self.objects.iter().chain(std::iter::once(&key));
        let is_chosen = |chosen: &Arc<str>| keys.clone().any(|key| is_same_title(chosen, key));
        let role = match (self.chosen.as_ref().map(is_chosen), self.objects.is_empty()) {
            (Some(false), false) => Role::Aside,
            (Some(true), _) => Role::Listed,
            _ => match keys.rev().find_map(|key| side(key)) {
                Some(Effect::Allow) => Role::Allow,
                Some(_) => Role::Block,
                None => Role::Listed,
            },
        };
        self.has_seen_array = true;
        self.array = Some(Array { key, role, is_new: true });
    }

    /// Several arrays are read only if their names tell what each is.
    #[inline]
    fn role(&mut self) -> Result<Role, Fault> {
        let Some(array) = &mut self.array else { return Ok(Role::Listed) };
        if std::mem::take(&mut array.is_new) && array.role != Role::Aside {
            let is_clear = |one: &Array| one.role != Role::Listed || is_sender_title(&one.key);
            let clashes = |old: &&Array| *old == array || !is_clear(old) || !is_clear(array);
            match self.read.iter().find(clashes) {
                Some(old) if self.chosen.is_none() && !self.objects.is_empty() => {
                    let [old, new] = [&old.key, &array.key].map(|key| Problem::excerpt(key));
                    return Err(Fault::WhichArray(old, new));
                }
                _ => self.read.truncate(MAX_DEPTH),
            }
            self.read.push(array.clone());
        }
        Ok(array.role)
    }

    fn finish(&self) -> Result<(), Fault> {
        if self.array.is_some() || !self.objects.is_empty() {
            Err(Fault::JsonCutOff)
        } else if self.shape == Shape::Document && !self.has_seen_array {
            Err(Fault::NoArray)
        } else {
            Ok(())
        }
    }
}

/// `serde_json` calls a number that the window cuts after its sign, point or `e` invalid.
fn ends_in_number(bytes: &[u8], error: &serde_json::Error) -> bool {
    let on_last_line = error.line() as u64 > count_lines(bytes);
    on_last_line && matches!(bytes.last(), Some(b'-' | b'+' | b'.' | b'e' | b'E'))
}
