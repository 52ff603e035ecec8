//! Telling an mbox from a single saved mail, and splitting it into its messages.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::text::{decoded, lossy};

/// The most bytes of one message that are held in memory. The rest is skipped.
const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// The bit of `X-Mozilla-Status` for a message that is deleted or moved, and not yet compacted away.
const MOZILLA_EXPUNGED: u32 = 0x0008;

/// The line before each message of an mbox. Thunderbird may leave out the sender and the time.
static SEPARATOR: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)^From (-?\s*$|[^:]*\s\d?\d:\d\d|\S+\s*$)").expect("the pattern is valid")
});

/// An open file of saved mail.
pub enum MailFile<'a> {
    /// The file holds one message, or is no mail.
    Single(Box<dyn Read + 'a>),
    Mbox(Mbox<'a>),
}

impl<'a> MailFile<'a> {
    /// Reads the first line that is not blank, to tell what the file is.
    pub fn open(input: Box<dyn Read + 'a>) -> io::Result<Self> {
        let mut input: Box<dyn BufRead + 'a> = Box::new(BufReader::new(decoded(input)));
        let mut line = Vec::new();
        while read_line(&mut input, &mut line)? && line.trim_ascii().is_empty() {}
        Ok(match SEPARATOR.is_match(&line) {
            true => Self::Mbox(Mbox { input, line, count: 0 }),
            false => Self::Single(Box::new(Cursor::new(line).chain(input))),
        })
    }
}

/// Yields each message that is not deleted, with its number. A message begins with its `From ` line.
pub struct Mbox<'a> {
    input: Box<dyn BufRead + 'a>,
    /// The `From ` line of the next message. It is empty at the end of the file.
    line: Vec<u8>,
    count: u64,
}

impl Mbox<'_> {
    /// Reads up to the next separator. Returns `None` for a deleted message.
    fn read_message(&mut self) -> io::Result<Option<Vec<u8>>> {
        let (mut message, mut is_in_header, mut is_deleted) = (self.line.clone(), true, false);
        while read_line(&mut self.input, &mut self.line)? {
            let mut line = &self.line[..];
            if is_in_header {
                is_in_header = !line.trim_ascii().is_empty();
                is_deleted |= marks_as_deleted(line);
            } else if line.starts_with(b"From ") && SEPARATOR.is_match(line) {
                // The whole pattern is needed, since some programs do not escape "From " in a body.
                break;
            } else if is_escaped_from(line) {
                line = &line[1..];
            }
            if message.len() < MAX_MESSAGE_BYTES {
                message.extend_from_slice(line);
            }
        }
        Ok((!is_deleted).then_some(message))
    }
}

impl Iterator for Mbox<'_> {
    type Item = io::Result<(u64, Vec<u8>)>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.line.is_empty() {
            self.count += 1;
            if let Some(message) = self.read_message().transpose() {
                return Some(message.map(|message| (self.count, message)));
            }
        }
        None
    }
}

/// Replaces `line` with the next line. Returns false at the end of the input.
fn read_line(input: &mut dyn BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    line.clear();
    Ok(input.take(MAX_MESSAGE_BYTES as u64).read_until(b'\n', line)? > 0)
}

fn marks_as_deleted(header_line: &[u8]) -> bool {
    let status = header_line.strip_prefix(b"X-Mozilla-Status:");
    let flags = status.and_then(|hex| u32::from_str_radix(lossy(hex).trim(), 16).ok());
    flags.is_some_and(|flags| flags & MOZILLA_EXPUNGED != 0)
}

/// Whether the line is `>From `, `>>From ` and so on, to which the mbox has added one `>`.
fn is_escaped_from(line: &[u8]) -> bool {
    let marks = line.iter().take_while(|&&byte| byte == b'>').count();
    marks > 0 && line[marks..].starts_with(b"From ")
}

/// Calls `visit` with each message of a file, and with its number unless it is the only one.
pub fn for_each_message<E: From<io::Error>>(
    input: impl Read,
    mut visit: impl FnMut(Option<u64>, Vec<u8>) -> Result<(), E>,
) -> Result<(), E> {
    match MailFile::open(Box::new(input))? {
        MailFile::Single(file) => {
            let mut message = Vec::new();
            file.take(MAX_MESSAGE_BYTES as u64).read_to_end(&mut message)?;
            visit(None, message)
        }
        MailFile::Mbox(mut mbox) => {
            while let Some((number, message)) = mbox.next().transpose()? {
                let is_only = number == 1 && mbox.line.is_empty();
                visit((!is_only).then_some(number), message)?;
            }
            Ok(())
        }
    }
}
