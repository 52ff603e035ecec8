//! What can be wrong with a whole list, and with one line.

use std::io;

use super::MAX_LINE_BYTES;
use crate::address::KeyError;
use crate::entry::{EntryError, FieldSet};

const EXCERPT_CHARS: usize = 100;
const COLUMNS: &str =
    "--columns or columns = { sender = \"...\", recipient = \"...\", action = \"...\" }";

/// The list as a whole cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("{name}: {fault}")]
pub struct ListError {
    name: String,
    fault: FileError,
}

/// Why a whole list is refused.
#[derive(Debug, thiserror::Error)]
pub(super) enum FileError {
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
    #[error(
        "this is {0}, not a list: it does different things to the senders that it names; \
         copy those that you want to block into a file, one a line"
    )]
    Script(&'static str),
    #[error(
        "the heading \"{0}\" may say whether its lines allow or block, but headings are not read; \
         put the allowed into an allow list and the blocked into a block list, or remove the heading"
    )]
    Sections(String),
    #[error(
        "the heading \"{0}\" may say whose lines follow, or that they are recipients, but headings \
         are not read; write recipient= on each line that is for one recipient, and remove the heading"
    )]
    OwnerHeading(String),
    #[error(
        "by its name this is a table of body text or attachments, which bloomgate does not match; \
         leave it to the mail server"
    )]
    ContentTable,
    #[error(
        "by its name this is a table of {0}, which bloomgate does not match; \
         leave it to the mail server, or set field = \"sender\" or \"client\" if the name misleads"
    )]
    OtherTable(&'static str),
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
         or each with {COLUMNS}, or set format = \"plain\" if every cell is a sender"
    )]
    WhichColumn(String),
    #[error(
        "column {1} may say whose entry a row is, or be a part of the entry in column {0}; \
         say what they are with {COLUMNS}, and leave out what is only a remark"
    )]
    SecondColumn(String, String),
    #[error(
        "column {0} holds \"{1}\", which may mean that a row allows or blocks; write allow or block \
         there, or name the other columns with {COLUMNS} if it is only a remark"
    )]
    UnknownType(String, String),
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
        "the key \"{0}\" may say whose list this is; give each entry a field \"recipient\", \
         or name the array with --column or column = \"...\" if it is for everybody"
    )]
    OwnerKey(String),
    #[error(
        "the JSON object has both a sender and an array of them; \
         name one with --column or column = \"...\""
    )]
    WhichField,
    #[error("its $TIMESTAMP lies in the future; check the clocks here and where the file was made")]
    FutureZone,
    #[error("it has more than {0} settings; give each $ setting once for a data set")]
    TooManySettings(u32),
}

impl From<io::Error> for FileError {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::UnexpectedEof { Self::CutOff } else { Self::Io(error) }
    }
}

impl FileError {
    /// Adds the name of the list.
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
    /// What is wrong and what to do. It is the same for all lines with the same fault.
    pub cause: String,
    pub kind: ProblemKind,
}

/// What a problem says about its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProblemKind {
    /// The line makes no sense. A file with many such lines is refused.
    Unreadable,
    /// The line cannot be used, but does not count towards refusing the file. Otherwise what
    /// customers type could get a whole table refused.
    Isolated,
    /// The row is out of use on purpose, for this reason.
    Inactive(&'static str),
}

impl Problem {
    /// The problem of a line that cannot be used for this cause.
    pub fn unreadable(line: &str, cause: String) -> Self {
        Self { text: Self::excerpt(line), cause, kind: ProblemKind::Unreadable }
    }

    /// The start of a line, without control characters.
    pub fn excerpt(line: &str) -> String {
        let mut chars = line.chars().map(|c| if c.is_control() { ' ' } else { c });
        let start: String = chars.by_ref().take(EXCERPT_CHARS).collect();
        if chars.next().is_some() { start + "..." } else { start }
    }

    pub(super) fn new(line: &str, cause: &Cause) -> Self {
        let first_word = line.split_ascii_whitespace().next().unwrap_or(line);
        let is_garbled = first_word.contains(char::REPLACEMENT_CHARACTER);
        let cause = if is_garbled { &Cause::Encoding } else { cause };
        let kind = match cause {
            Cause::SwitchedOff => ProblemKind::Inactive("a row that is marked as disabled"),
            Cause::Expired => ProblemKind::Inactive("a row that has expired"),
            Cause::Noop => ProblemKind::Inactive("a row whose severity is noop"),
            Cause::NoOwner
            | Cause::CustomerCell
            | Cause::OtherDataset
            | Cause::ConditionalAllow
            | Cause::UnknownExpiry => ProblemKind::Isolated,
            _ => ProblemKind::Unreadable,
        };
        Self { kind, ..Self::unreadable(line, cause.to_string()) }
    }
}

/// Why one line is not applied as it is written.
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
    #[error(
        "the row is marked as disabled; if it should apply, change that cell or rename its column"
    )]
    SwitchedOff,
    #[error("the row has expired; if it should apply, change its date or rename that column")]
    Expired,
    #[error(
        "the row would let mail pass, but its expiry cannot be read; \
         write it as 2027-01-31 or 2027-01-31 12:00, or rename that column"
    )]
    UnknownExpiry,
    #[error(
        "the row's severity is noop, which blocks nothing; if it should apply, change that cell"
    )]
    Noop,
    #[error("the action is unknown; use allow, block or one of an access table, such as REJECT")]
    ActionCell,
    #[error("the row's type is unknown; write allow, block or a kind of value, such as domain")]
    TypeCell,
    #[error("the row has no owner; fill it in, with * for every recipient")]
    NoOwner,
    #[error(
        "the recipient is no mailbox or domain; write it in full, and join the addresses to a table \
         that holds numbers"
    )]
    OwnerCell,
    #[error("a field may say whose entry this is; say what the fields are with {COLUMNS}")]
    LateOwner,
    #[error("the row has more cells than the header; remove the delimiter from its text")]
    ExtraCells,
    #[error(
        "a row with an owner holds one valid address, domain or glob; \
         correct it, give each its own row, and put anything else into another list"
    )]
    CustomerCell,
    #[error("this preference cannot be honoured; use whitelist_from and blacklist_from alone")]
    ListPreference,
    #[error("this is not valid JSON; check its quotes, commas and brackets")]
    JsonLine,
    #[error("a sender, condition or action is not a string; put it in quotes")]
    JsonValue,
    #[error("no field holds the sender; fill it in, or name it with --column or column = \"...\"")]
    NoField,
    #[error("several fields could hold the sender; name one with --column or column = \"...\"")]
    SeveralFields,
    #[error(
        "this may be a name before an address, or an address with a blank in it; \
         write the entry alone, and put # before a remark"
    )]
    Trailing,
    #[error(
        "what follows the entry is no action that bloomgate can take, and it counts as DUNNO, \
         which lets the mail pass; put # before a remark, and leave a filter or restriction class to \
         the mail server"
    )]
    ForeignAction,
    #[error(
        "the condition is unknown or repeated; use recipient=, client=, helo= and verified=, once each, and put # before a remark"
    )]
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
    #[error(
        "more than a thousand indented lines continue this one, so none of them is read; \
         remove the blanks before those that are entries"
    )]
    TooManyContinuations,
    #[error(
        "a field's prefix is in lower case and has no blank after its colon, as in subject:\"act now\""
    )]
    Prefix,
    #[error("text of several words needs double quotes, as in subject:\"act now\"")]
    Unquoted,
    #[error(
        "this cannot be an entry of the field {0}; correct it, or put its own field before it, as in sender:"
    )]
    NotOfField(FieldSet),
    #[error(
        "only the first entry of this line counts; give each a line, and put # before a remark"
    )]
    OnlyFirst,
    #[error("this is no full address or domain, though the rest of its line counts; correct it")]
    BadTerm,
    #[error(
        "an address or network after an allow may be meant to narrow it; write recipient= or client= \
         before the action, give each sender a line, and put # before a remark"
    )]
    Narrowing,
    #[error(
        "this names one page, and its host may serve many people; write the host alone to list it"
    )]
    UrlPath,
    #[error(
        "this matches nobody in SpamAssassin, so it allows nobody here; write *@example.com for a domain"
    )]
    DeadAllow,
    #[error(
        "this sends a domain's DNS queries to another server, and does not block it; write the domain alone to list it"
    )]
    Forwarding,
    #[error("this rule is about DNS answers or name servers, not a domain; remove it")]
    RpzTrigger,
    #[error(
        "Postfix never reaches this line, since an earlier network holds it, so it is left out; move it above that one"
    )]
    Unreached,
    #[error(
        "a negated network cannot be honoured; write it with DUNNO, and then 0.0.0.0/0 for the rest"
    )]
    NegatedNetwork,
    #[error("if blocks cannot be honoured; write each network inside as narrowly as it is meant")]
    NetworkIf,
    #[error(
        "no line shortly above lists just this; remove this line, and the one that it withdraws"
    )]
    Withdrawal,
    #[error(
        "the if above this line depends on the SpamAssassin installation, and the line would let \
         mail pass, so it is left out; move it out of the block if it should apply"
    )]
    ConditionalAllow,
    #[error("this setting cannot be read; write {0}")]
    Setting(&'static str),
    #[error("rbldnsd has no such setting; correct it, or put # and a blank before it")]
    UnknownSetting,
    #[error(
        "the code is no number or IPv4 address, so this value is not used; write :127.0.0.2:TEXT"
    )]
    ZoneValue,
    #[error("the network is larger than $MAXRANGE4 allows, so it is left out; narrow it")]
    MaxRange,
    #[error("this stands under no readable $DATASET line; add or correct one above it")]
    NoDataset,
    #[error("only a combined file has data sets; set format = \"combined\"")]
    NotCombined,
    #[error(
        "generic and acl data sets are not served; \
         put such records into the parent zone, and name who may ask in the allow_from of the [[zone]]"
    )]
    OtherDataset,
    #[error(transparent)]
    Regex(#[from] super::regex::RegexError),
}

impl From<KeyError> for Cause {
    fn from(error: KeyError) -> Self {
        Self::Entry(error.into())
    }
}
