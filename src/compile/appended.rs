//! Turning the lines appended to a file into a change, without reading the lines before them.
//!
//! A new line may complete or continue the last old one. So the end of the file is parsed twice, at
//! its old and at its new length. Entries that only the old end has are removed, and those that
//! only the new end has are added.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::admit::{LineCount, SourceTally, admit};
use super::guard::FieldCount;
use super::{CompileError, CompileOptions, SourceFile};
use crate::index::{self, Change, Record, SkippedLine, Summary};
use crate::list::{Format, Item, Problem, Reader, decompressed};

/// How far back the start of the last line is looked for.
const END_BYTES: u64 = 64 << 10;
/// Up to this size, a file whose end cannot be parsed alone is parsed whole.
const MAX_BYTES_PARSED_WHOLE: u64 = 2 << 20;
/// The most appended bytes that become a change, which is held in memory. Past this, or past the
/// file's old size, a compile is better.
const MAX_APPENDED_BYTES: u64 = 64 << 20;

/// A file that has grown from one length to another, and is otherwise as it was.
pub struct Appended<'a> {
    pub source: &'a SourceFile,
    /// The source's number in the table.
    pub number: u32,
    /// The appended bytes: from the old length to the new.
    pub bytes: Range<u64>,
    pub options: &'a CompileOptions,
}

/// Reads up to [`END_BYTES`] that come before `end`.
fn read_end(file: &File, end: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; end.min(END_BYTES) as usize];
    file.read_exact_at(&mut bytes, end - end.min(END_BYTES)).map(|()| bytes)
}

/// Whether the file is plain text, in which each line feed ends a line. UTF-16, compressed and
/// binary files are not.
fn is_plain(file: &File, options: &CompileOptions) -> io::Result<bool> {
    let mut start = [0; 4];
    let length = file.read_at(&mut start, 0)?;
    Ok(options.read.format != Format::Fingerprints
        && !matches!(start[..length], [0xff, 0xfe, ..] | [0xfe, 0xff, ..])
        && !decompressed(Box::new(io::Cursor::new(start)))?.1
        && !index::is_index(file)?)
}

/// The length of the whole lines among a file's first `length` bytes. `None` if the file is not
/// plain text, or its last line is very long.
pub fn whole_lines(file: &File, length: u64, options: &CompileOptions) -> io::Result<Option<u64>> {
    let end = read_end(file, length)?;
    let rest = end.iter().rev().take_while(|byte| !b"\r\n".contains(byte)).count() as u64;
    Ok((rest < END_BYTES && is_plain(file, options)?).then_some(length - rest))
}

impl Appended<'_> {
    /// Returns the change that the new lines make, and the file's new tally. `None` if the whole
    /// file has to be compiled again.
    pub fn read(
        &self,
        before: &SourceTally,
        summary: &Summary,
    ) -> Result<Option<(Change, SourceTally)>, CompileError> {
        let Range { start: old_length, end: new_length } = self.bytes;
        let most = old_length.clamp(MAX_BYTES_PARSED_WHOLE, MAX_APPENDED_BYTES);
        if self.options.recipients.is_some()
            || new_length - old_length > most
            || !is_plain(&self.open()?, self.options).map_err(|it| self.unreadable(it))?
        {
            return Ok(None);
        }
        let (mut old, mut new, is_whole) = match self.resumed(before)? {
            Some([old, new]) => (old, new, false),
            None if new_length > MAX_BYTES_PARSED_WHOLE => return Ok(None),
            None => (self.reader(old_length)?, self.reader(new_length)?, true),
        };
        let (mut change, mut tally) = (Change::default(), before.clone());
        let mut field_count = FieldCount::default();
        let (mut old_items, mut old_lines) = (Vec::new(), LineCount::default());
        self.parse(&mut old, summary, &mut old_lines, &mut field_count, |line, item| {
            old_items.push((line, item.into_owned()));
        })?;

        let (mut same, mut new_items, mut new_lines) = (0, 0, LineCount::default());
        let (mut has_new_setting, mut problems) = (false, Vec::new());
        tally.has_entry &= !is_whole;
        self.parse(&mut new, summary, &mut new_lines, &mut field_count, |line, item| {
            tally.has_entry |= matches!(item, Item::Entry(_));
            // `same` counts the items at the start that the old and the new end have in common.
            let equals = |old: &(u64, Item)| old.0 == line && old.1 == item;
            let is_same = same == new_items && old_items.get(same).is_some_and(equals);
            new_items += 1;
            match item {
                _ if is_same => same += 1,
                Item::Entry(entry) => change.add(&Record { entry, source: self.number, line }),
                Item::Problem(problem) => problems.push((line, problem)),
                Item::Setting(_) => has_new_setting = true,
                Item::Expiry(time) => change.next_expiry.note(time),
                Item::Skipped(_) | Item::Notice(_) => {}
            }
        })?;
        for (line, item) in old_items.drain(same..) {
            match item {
                Item::Entry(entry) => {
                    change.remove_line(&Record { entry, source: self.number, line })
                }
                Item::Problem(it) => tally.problems.remove(&it.cause, |one| one.line == line),
                Item::Setting(_) => has_new_setting = true,
                Item::Skipped(_) | Item::Notice(_) | Item::Expiry(_) => {}
            }
        }
        for (line, Problem { text, cause, .. }) in problems {
            tally.problems.add(cause, SkippedLine { source: self.source.name.clone(), line, text });
        }
        tally.lines.replace(&old_lines, &new_lines);
        tally.next_line = new.next_line();
        // The new lines may affect earlier ones, as a row that withdraws an entry does.
        if !is_whole && tally.next_line.is_none() {
            return Ok(None);
        }

        // New lines of another field may change the field that an untrusted list supplies.
        let may_change_field = self.options.guard.is_some()
            && self.options.read.fields.is_empty()
            && !field_count.is_all_of(summary.supplied);
        Ok((!may_change_field && !has_new_setting && !tally.may_be_refused())
            .then_some((change, tally)))
    }

    /// Passes the reader's items to `take`, after the same checks as in a compile.
    fn parse(
        &self,
        reader: &mut Reader,
        summary: &Summary,
        lines: &mut LineCount,
        field_count: &mut FieldCount,
        mut take: impl FnMut(u64, Item),
    ) -> Result<(), CompileError> {
        while let Some(batch) = reader.next_batch()? {
            batch.parse(&mut |line, mut item| {
                lines.add(line, &item);
                admit(&mut item, self.options, summary.supplied, field_count);
                take(line, item);
            });
        }
        Ok(())
    }

    /// Opens readers of the old and the new file at the start of the old one's last line. `None` if
    /// the format does not allow that.
    fn resumed(&self, before: &SourceTally) -> Result<Option<[Reader; 2]>, CompileError> {
        let Some(next_line) = before.next_line else { return Ok(None) };
        let end = read_end(&self.open()?, self.bytes.start).map_err(|it| self.unreadable(it))?;
        let resumed = |length: u64| {
            let mut reader = self.reader(self.bytes.start)?;
            let Some((back, line)) = reader.last_line(&end, next_line)? else { return Ok(None) };
            let (mut file, start) = (self.open()?, self.bytes.start - back as u64);
            file.seek(SeekFrom::Start(start)).map_err(|it| self.unreadable(it))?;
            reader.resume(Box::new(file.take(length - start)), line)?;
            Ok::<_, CompileError>(Some(reader))
        };
        Ok(resumed(self.bytes.start)?.zip(resumed(self.bytes.end)?).map(Into::into))
    }

    fn reader(&self, length: u64) -> Result<Reader, CompileError> {
        Ok(Reader::new(Box::new(self.open()?.take(length)), &self.source.name, &self.options.read)?)
    }

    fn open(&self) -> Result<File, CompileError> {
        File::open(&self.source.path).map_err(|cause| self.unreadable(cause))
    }

    fn unreadable(&self, cause: io::Error) -> CompileError {
        CompileError::unreadable(self.source, cause)
    }
}

#[cfg(test)]
mod tests;
