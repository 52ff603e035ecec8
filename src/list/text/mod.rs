//! Formats that are read line by line.

mod cidr;
mod continuation;
mod detect;
mod directive;
mod domain_lists;
mod heading;
mod line;
mod phrase;
mod printed;
mod rbldnsd;
mod spamassassin;

use std::sync::Arc;

use super::input::{InputBuffer, count_lines};
use super::tail::ExtraWords;
use super::words::{trim, with_plain_blanks};
use super::{Cause, FileError, Format, Item, Out, ReadOptions, Sink, regex};
use crate::entry::FieldSet;
use crate::text::lossy;

pub use detect::{format_of_lines, refuse_scripts};
pub use heading::refuse_sections;
pub use line::{is_text_list, parse_target};
pub use printed::{read as parse_printed, regex_reply};
pub use rbldnsd::parse_code;

/// Cuts lines into batches, and keeps what earlier lines mean for later ones.
pub struct Framer {
    buffer: InputBuffer,
    syntax: Syntax,
    next_line: u64,
    regexes: regex::State,
    /// Set for a table in which the order of the networks matters.
    networks: Option<cidr::State>,
    zone: Option<rbldnsd::State>,
    spamassassin: Option<spamassassin::State>,
}

/// How all lines of a file are read.
#[derive(Clone)]
struct Syntax {
    format: Format,
    fields: FieldSet,
    is_allow_list: bool,
    needs_proof: bool,
    /// The origin of a response policy zone.
    origin: Arc<str>,
}

/// A batch of lines.
pub struct Batch(Content);

enum Content {
    /// Whole lines, with what the lines before them left open.
    Text { bytes: Vec<u8>, syntax: Syntax, first_line: u64, regexes: regex::State },
    /// Whole lines of an rbldnsd zone file, with the settings in force before them.
    Zone { bytes: Vec<u8>, syntax: Syntax, first_line: u64, state: rbldnsd::State },
    /// The items of lines that depend on all earlier lines, and so were parsed by the framer.
    Parsed(Vec<(u64, Item<'static>)>),
}

impl Framer {
    pub fn new(buffer: InputBuffer, format: Format, options: &ReadOptions) -> Self {
        let ReadOptions { fields, is_allow_list, needs_proof, .. } = *options;
        let head = buffer.head();
        let is_ordered = match format {
            Format::Cidr => detect::has_actions(&head),
            Format::Access => head.lines().any(cidr::is_rule),
            _ => false,
        };
        let networks = is_ordered.then(|| cidr::State::new(format == Format::Cidr));
        let origin =
            if format == Format::Rpz { domain_lists::rpz_origin(&head) } else { "".into() };
        let syntax = Syntax { format, fields, is_allow_list, needs_proof, origin: origin.into() };
        let (regexes, zone) = (regex::State::new(format), rbldnsd::State::new(format));
        let spamassassin = (format == Format::Plain).then(|| spamassassin::State::new(&head));
        Self { buffer, syntax, next_line: 1, regexes, networks, zone, spamassassin }
    }

    /// See [`super::Reader::next_line`].
    pub fn next_line(&self) -> Option<u64> {
        let has_state = self.networks.is_some()
            || self.zone.is_some()
            || self.spamassassin.as_ref().is_some_and(spamassassin::State::is_used)
            || !self.regexes.is_initial();
        (!has_state).then_some(self.next_line)
    }

    /// Where in `end` the last logical line starts. See [`super::Reader::last_line`].
    pub fn last_line(&self, end: &[u8]) -> Option<usize> {
        // An `endif` would have to be read within its block.
        let is_endif =
            |at: usize| end[at..].get(..5).is_some_and(|it| it.eq_ignore_ascii_case(b"endif"));
        continuation::last_line_start(end).filter(|&at| !self.buffer.at_end() && !is_endif(at))
    }

    pub fn resume(&mut self, buffer: InputBuffer, line: u64) {
        (self.buffer, self.next_line) = (buffer, line);
    }

    pub fn next(&mut self) -> Result<Option<Batch>, FileError> {
        let (syntax, first_line, regexes) =
            (self.syntax.clone(), self.next_line, self.regexes.clone());
        let Some(bytes) = self.buffer.take_whole(first_line, |bytes, at_end| {
            Ok(if at_end { Some(bytes.len()) } else { continuation::last_line_start(bytes) })
        })?
        else {
            return Ok(None);
        };
        self.next_line += count_lines(&bytes);
        if let Some(zone) = &mut self.zone {
            let state = zone.clone();
            let starts = memchr::memchr_iter(b'\n', &bytes).map(|at| at + 1);
            for rest in [0].into_iter().chain(starts).map(|at| &bytes[at..]) {
                if rbldnsd::State::may_change(rest) {
                    let line = &rest[..memchr::memchr(b'\n', rest).unwrap_or(rest.len())];
                    syntax.read_zone(line, first_line, zone, &mut |_, _| {});
                }
            }
            zone.check()?;
            return Ok(Some(Batch(Content::Zone { bytes, syntax, first_line, state })));
        }
        let mut items = Vec::new();
        let keep = &mut |number, item: Item| items.push((number, item.into_owned()));
        if let Some(networks) = &mut self.networks {
            syntax.for_each(&bytes, first_line, keep, |out| {
                networks.read(out, |out| read(&mut self.regexes, out));
            });
            return Ok(Some(Batch(Content::Parsed(items))));
        }
        if let Some(state) = &mut self.spamassassin
            && state.is_needed_for(&bytes)
        {
            syntax.for_each_dyn(&bytes, first_line, keep, &mut |out| {
                state.read(out, &mut |out| read(&mut self.regexes, out));
            });
            state.withdraw_from(&mut items);
            return Ok(Some(Batch(Content::Parsed(items))));
        }
        // Bring the regex state up to date for the next batch. After the last one, only
        // `next_line` needs it.
        let is_needed = !self.buffer.at_end() || self.regexes.is_initial();
        if is_needed && !syntax.has_own_syntax() && self.regexes.may_change(&bytes) {
            syntax.for_each_dyn(&bytes, first_line, &mut |_, _| {}, &mut |out| {
                read_regex(&mut self.regexes, out);
            });
        }
        Ok(Some(Batch(Content::Text { bytes, syntax, first_line, regexes })))
    }
}

impl Syntax {
    /// Whether the format has a syntax of its own, without continuations and regexes.
    fn has_own_syntax(&self) -> bool {
        matches!(self.format, Format::Adblock | Format::Rpz)
    }

    /// Reads the lines of an rbldnsd file. Comments are read too, since a setting may stand in one.
    fn read_zone(&self, bytes: &[u8], first_line: u64, state: &mut rbldnsd::State, sink: Sink) {
        let text = lossy(bytes);
        for (number, line) in (first_line..).zip(with_plain_blanks(&text).split('\n')) {
            let out = &mut Out::new(number, trim(line), self.fields, sink);
            state.read(out).unwrap_or_else(|cause| out.problem(&cause));
        }
    }

    /// Like [`Self::for_each`], but compiled only once for all callers off the hot paths.
    fn for_each_dyn(
        &self,
        bytes: &[u8],
        first_line: u64,
        sink: Sink,
        each: &mut dyn FnMut(&mut Out),
    ) {
        self.for_each(bytes, first_line, sink, each);
    }

    /// Calls `each` for every logical line that is neither empty nor a comment.
    #[inline]
    fn for_each(&self, bytes: &[u8], first_line: u64, sink: Sink, mut each: impl FnMut(&mut Out)) {
        let Self { fields, is_allow_list, needs_proof, .. } = *self;
        let values = match self.format {
            Format::Access | Format::Cidr | Format::Regexp | Format::Pcre => ExtraWords::Actions,
            Format::Rspamd => ExtraWords::Ignored,
            _ => ExtraWords::Remarks,
        };
        let text = lossy(bytes);
        let joins = (!self.has_own_syntax()).then_some(values);
        continuation::for_each(&with_plain_blanks(&text), first_line, joins, |line| {
            let (number, text) = (line.number, &*line.text);
            let out = &mut Out { number, text, fields, values, is_allow_list, needs_proof, sink };
            if line.is_cut_off() {
                return out.problem(&Cause::TooManyContinuations);
            }
            each(out);
            if let Some((number, text)) = line.swallowed {
                Out { number, text, sink: out.sink, ..*out }.problem(&Cause::Indented);
            }
        });
    }
}

impl Batch {
    pub fn parse(&self, sink: Sink) {
        let (bytes, syntax, first_line, mut regexes) = match &self.0 {
            Content::Text { bytes, syntax, first_line, regexes } => {
                (bytes, syntax, *first_line, regexes.clone())
            }
            Content::Zone { bytes, syntax, first_line, state } => {
                return syntax.read_zone(bytes, *first_line, &mut state.clone(), sink);
            }
            Content::Parsed(items) => {
                return items.iter().for_each(|(number, item)| sink(*number, item.clone()));
            }
        };
        if !syntax.has_own_syntax() {
            return syntax.for_each(bytes, first_line, sink, |out| read(&mut regexes, out));
        }
        syntax.for_each(bytes, first_line, sink, |out| {
            let outcome = match syntax.format {
                Format::Rpz => domain_lists::read_rpz(&syntax.origin, out),
                _ => domain_lists::read_adblock(out),
            };
            outcome.unwrap_or_else(|cause| out.problem(&cause));
        });
    }
}

/// Reads a line that stands by itself.
#[inline]
pub fn parse_line(text: &str, number: u64, sink: Sink) {
    read_alone(&mut Out::new(number, text, FieldSet::NONE, sink));
}

/// Like [`parse_line`], with the fields and the kind of list that `out` names.
#[inline]
pub fn read_alone(out: &mut Out) {
    let text = with_plain_blanks(out.text);
    let out = &mut Out { text: trim(&text), sink: out.sink, ..*out };
    if memchr::memchr2(b'\n', b'\r', out.text.as_bytes()).is_some() {
        out.problem(&Cause::LineBreak);
    } else if !(out.text.is_empty() || out.text.starts_with('#')) {
        read(&mut regex::State::new(Format::Plain), out);
    }
}

#[inline]
fn read(regexes: &mut regex::State, out: &mut Out) {
    if !line::read_simple(out) {
        read_any(regexes, out);
    }
}

fn read_any(regexes: &mut regex::State, out: &mut Out) {
    if read_regex(regexes, out) || out.text.starts_with(';') {
        return;
    }
    if let Err(cause) = line::read(out) {
        out.problem(&cause);
    }
}

/// Removes the line's bullet. Then reads the line and returns true, if it is a `//` comment, a
/// regex, or the start or end of an `if` block.
#[inline]
fn read_regex(regexes: &mut regex::State, out: &mut Out) -> bool {
    if !line::is_text_list(out.fields) {
        out.text = line::without_bullet(out.text, out.values);
    }
    out.text.starts_with("//") && out.values != ExtraWords::Actions || regexes.read(out)
}
