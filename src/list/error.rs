//! What can be wrong with a whole list, and with one line.

use std::io;

use super::MAX_LINE_BYTES;
use crate::address::KeyError;
use crate::entry::EntryError;

const EXCERPT_CHARS: usize = 100;
const SWITCHED_OFF: &str = "the row is marked as disabled by its column \"enabled\"; \
    if it should apply, change that cell, or remove or rename the column";

/// The list as a whole cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("{name}: {fault}")]
pub struct ListError {
    name: String,
    fault: Fault,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("{0}")]
    Io(io::Error),
    #[error("the compressed data is cut off; copy or download the file again")]
    CutOff,
    #[error("this is an HTML or XML page, not a list; use the address of the raw file")]
    Html,
    #[error("this is a spreadsheet or a zip archive; save it as CSV, or unpack it")]
    Archive,
    #[error(
        "this holds NUL bytes, so it is not text; save it as UTF-8, name the text file that postmap was given, \
         or set format = \"fingerprints\" if it holds raw fingerprints"
    )]
    Binary,
    #[error("its size is no multiple of 8 bytes; it is cut off, or does not hold raw fingerprints")]
    OddSize,
    #[error(
        "line {0} is longer than {limit} MiB; put each entry on a line of its own",
        limit = MAX_LINE_BYTES >> 20
    )]
    LongLine(u64),
    #[error("line {0} opens a quote that is not closed, and would swallow later rows; close it")]
    OpenQuote(u64),
    #[error(
        "the senders could be in any of the columns {0}; name one with --column or column = \"...\", \
         or set format = \"plain\" if every cell is a sender"
    )]
    WhichColumn(String),
    #[error(
        "column \"{0}\" may hold the users of these domains; join the two into addresses, \
         or name the domains with --column or column = \"...\" to list them whole"
    )]
    SplitAddress(String),
    #[error("there is no column \"{0}\"; choose one of {1}")]
    NoColumn(String, String),
    #[error("line {0} is not valid JSON; check its quotes, commas and brackets")]
    Json(u64),
    #[error("the JSON ends before its last bracket; the file is cut off")]
    JsonCutOff,
    #[error("the JSON holds no array; write the senders as one")]
    NoArray,
    #[error(
        "the senders could be in the array \"{0}\" or in \"{1}\"; \
         name the array, or the field of its objects, with --column or column = \"...\""
    )]
    WhichArray(String, String),
    #[error(
        "the JSON object has both a sender and an array of them; \
         name one with --column or column = \"...\""
    )]
    WhichField,
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::UnexpectedEof { Self::CutOff } else { Self::Io(error) }
    }
}

impl Fault {
    pub fn of(self, name: &str) -> ListError {
        ListError { name: name.to_owned(), fault: self }
    }
}

/// A line that was not applied as it is written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("\"{text}\": {cause}")]
pub struct Problem {
    /// The start of the line, safe to print.
    pub text: String,
    /// What is wrong and what to do; the same for every problem of a kind.
    pub cause: String,
}

impl Problem {
    /// The start of a line, without control characters.
    pub fn excerpt(line: &str) -> String {
        let mut chars = line.chars().map(|c| if c.is_control() { ' ' } else { c });
        let start: String = chars.by_ref().take(EXCERPT_CHARS).collect();
        if chars.next().is_some() { start + "..." } else { start }
    }

    /// The row is out of use on purpose, so a file may hold nothing else.
    pub fn is_switched_off(&self) -> bool {
        self.cause == SWITCHED_OFF
    }

    pub(super) fn new(line: &str, cause: &Cause) -> Self {
        let first_word = line.split_ascii_whitespace().next().unwrap_or(line);
        let is_garbled = first_word.contains(char::REPLACEMENT_CHARACTER);
        let cause = if is_garbled { &Cause::Encoding } else { cause };
        Self { text: Self::excerpt(line), cause: cause.to_string() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Cause {
    #[error(transparent)]
    Entry(#[from] EntryError),
    #[error("a lone word is not an entry; write word@ for a user or .word for a top-level domain")]
    LoneWord,
    #[error("this would match every sender; if that is meant, write *@*")]
    LoneStar,
    #[error("no address starts with a dot; write *@ for any user, or put a regex between slashes")]
    BareRegex,
    #[error("this is neither an entry nor a known directive; start a comment with #")]
    Prose,
    #[error("this is not UTF-8; save the file in that encoding")]
    Encoding,
    #[error("this holds several entries; give one at a time")]
    NotOneEntry,
    #[error("this is {0}; write an address, a domain or a pattern")]
    NoEntry(&'static str),
    #[error("this holds a line break; give each line by itself")]
    LineBreak,
    #[error("the sender's cell is empty; fill it in, with * for any sender under a condition")]
    NoSender,
    #[error("this stands above the header; if it is an entry, move it below")]
    AboveHeader,
    #[error("{SWITCHED_OFF}")]
    SwitchedOff,
    #[error("the action is unknown; use allow, block or one of an access table, such as REJECT")]
    ActionCell,
    #[error("this is not valid JSON; check its quotes, commas and brackets")]
    JsonLine,
    #[error("a sender, condition or action is not a string; put it in quotes")]
    JsonValue,
    #[error("no field holds the sender; fill it in, or name it with --column or column = \"...\"")]
    NoField,
    #[error("several fields could hold the sender; name one with --column or column = \"...\"")]
    SeveralFields,
    #[error(
        "what follows the entry is no action, condition or full address; \
         put # before a comment, or set format = \"rspamd\" to ignore values"
    )]
    Trailing,
    #[error(
        "what follows the entry is no action that bloomgate can take, and in a list it counts as DUNNO, \
         which lets the sender pass; put # before a remark, leave a filter or restriction class to the \
         mail server, or set format = \"csv\" for a table"
    )]
    ForeignAction,
    #[error("the condition is unknown or repeated; use recipient=, client= and helo=, once each")]
    Condition,
    #[error("a condition stands after the action; move it before the action")]
    LateCondition,
    #[error("reach= takes itself or subdomains, and follows a hash")]
    Reach,
    #[error(
        "this indented line was read as part of the reply above it; \
         if it is an entry, remove the blanks before it"
    )]
    Indented,
    #[error("an earlier line cannot be withdrawn; remove both lines")]
    Withdrawal,
    #[error(transparent)]
    Regex(#[from] super::regex::RegexError),
}

impl From<KeyError> for Cause {
    fn from(error: KeyError) -> Self {
        Self::Entry(error.into())
    }
}
