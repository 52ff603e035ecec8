//! Telling a file's format and fields from its name and its first lines.

use super::csv::Sample;
use super::{FileError, Format, Item, ReadOptions, json, text};
use crate::entry::{Field, FieldSet, Stage};

const PAGE_STARTS: &[&str] =
    &["!doctype", "?xml", "!--", "html", "head", "body", "meta", "title", "script", "div", "h1"];
const SAMPLE_LINES: usize = 100;

/// Decides the format of a file from the options, its name and its first lines. It refuses files
/// that are no lists.
pub fn format(head: &str, name: &Name, options: &ReadOptions) -> Result<Format, FileError> {
    text::refuse_scripts(head)?;
    refuse_other_files(head)?;
    text::refuse_sections(head, options)?;
    let lines = || text::format_of_lines(head, name.is_table());
    Ok(match (options.format, name.format()) {
        (Format::Auto | Format::Fingerprints, _) if json::is_json(head) => Format::Json,
        // Read as lines, the rows would lose their owners and actions.
        (Format::Auto, None) if options.columns.named().count() > 1 => Format::Csv,
        (Format::Auto | Format::Fingerprints, Some(format)) => format,
        (Format::Auto | Format::Fingerprints, None) => match lines() {
            Format::Plain if name.is_rspamd_map_of(options.fields) => Format::Rspamd,
            // Tabs and commas are usual in Postfix's tables, and do not make them CSV.
            Format::Access if name.is_table() && options.all_columns().is_empty() => Format::Access,
            Format::Plain | Format::Access if is_table(head, options) => Format::Csv,
            format => format,
        },
        (Format::Plain, _) => lines(),
        (format, _) => format,
    })
}

/// Whether a file whose name does not tell is a table. Whatever makes sense as lines is read as
/// lines, unless a header says otherwise.
fn is_table(head: &str, options: &ReadOptions) -> bool {
    let (mut readable, mut unreadable, mut has_entry, mut is_any_split) = (0, 0, false, false);
    let is_content = |line: &&str| !line.trim().is_empty() && !line.starts_with('#');
    for line in head.lines().filter(is_content).take(SAMPLE_LINES) {
        let mut has_problem = false;
        let is_split = line.split(' ').next().is_some_and(|word| word.contains([',', ';', '\t']));
        is_any_split |= line.contains([',', ';', '\t', '|']);
        text::parse_line(line, 1, &mut |_, item| {
            has_problem |= matches!(item, Item::Problem(_));
            // After a separator, what passed for a remark is as likely to be a cell.
            has_problem |= matches!(item, Item::Notice(_)) && is_split;
            has_entry |= matches!(item, Item::Entry(_));
        });
        *(if has_problem { &mut unreadable } else { &mut readable }) += 1;
    }
    is_any_split && Sample::new(head, options).is_table(readable >= unreadable, has_entry)
}

/// Refuses web pages, zip archives and binary files.
fn refuse_other_files(head: &str) -> Result<(), FileError> {
    let tag =
        head.trim_start().strip_prefix('<').and_then(|tag| tag.split([' ', '>', '\n']).next());
    if tag.is_some_and(|tag| PAGE_STARTS.iter().any(|s| tag.trim().eq_ignore_ascii_case(s))) {
        Err(FileError::Html)
    } else if head.starts_with("PK\x03\x04") {
        Err(FileError::Archive)
    } else if head.contains('\0') {
        Err(FileError::Binary)
    } else {
        Ok(())
    }
}

/// A file's name, and what it says about the content by the customs of Postfix and other programs.
pub struct Name {
    /// The name in lower case, without folders and without the extension of its compression.
    pub text: String,
}

impl Name {
    /// `path` is that of a file or of a URL.
    pub fn new(path: &str) -> Self {
        let name = path.rsplit('/').next().unwrap_or(path).to_ascii_lowercase();
        Self { text: name.trim_end_matches(".gz").trim_end_matches(".zst").into() }
    }

    /// Whether the name contains any of these words.
    fn has(&self, any: &[&str]) -> bool {
        self.text.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| any.contains(&word))
    }

    /// Whether this is the name of a Postfix table about one of the subjects, such as
    /// `client_access`, `check_client_access.pcre` or `10-client-checks`.
    fn is_table_of(&self, subjects: &[&str]) -> bool {
        self.has(subjects) && self.has(&["access", "checks", "restrictions"])
    }

    /// Whether this is the customary name of a Postfix or Sendmail table.
    fn is_table(&self) -> bool {
        let subjects = ["sender", "senders", "client", "clients", "helo", "header", "postscreen"];
        self.text.split('.').next() == Some("access") || self.is_table_of(&subjects)
    }

    /// Whether this is the name of an rspamd map. `fields` must hold one from the headers or the
    /// body, since a `.map` of senders or hosts may as well be a Postfix table.
    fn is_rspamd_map_of(&self, fields: FieldSet) -> bool {
        let is_content = |field: Field| field.stage() > Stage::Envelope;
        self.text.ends_with(".map") && fields.iter().any(is_content)
    }

    /// The format that the extension stands for, if any.
    fn format(&self) -> Option<Format> {
        Some(match self.text.rsplit_once('.')?.1 {
            "json" | "jsonl" | "ndjson" => Format::Json,
            "csv" | "tsv" => Format::Csv,
            "pcre" => Format::Pcre,
            "regexp" => Format::Regexp,
            "inc" => Format::Rspamd,
            "cidr" => Format::Cidr,
            "ip4set" => Format::Ip4set,
            "ip4tset" => Format::Ip4tset,
            "ip4trie" => Format::Ip4trie,
            "ip6tset" => Format::Ip6tset,
            "ip6trie" => Format::Ip6trie,
            "rpz" => Format::Rpz,
            _ => return None,
        })
    }

    /// The fields of lines that name none: those that are `set`, or else what the name tells.
    pub fn fields(&self, set: FieldSet) -> Result<FieldSet, FileError> {
        let is_content = self.is_table_of(&["body"])
            || self.is_table_of(&["mime", "nested", "attachment", "attachments"]);
        if is_content {
            Err(FileError::ContentTable)
        } else if !set.is_empty() {
            Ok(set)
        } else if self.is_table_of(&["helo", "ehlo"]) {
            Ok(FieldSet::of(Field::Helo))
        } else if self.is_table_of(&["mx", "ns"]) && !self.has(&["client", "postscreen"])
            || self.text.starts_with("bogus_mx")
        {
            Err(FileError::OtherTable("the MX or name servers of senders"))
        } else if self.is_table_of(&["client", "clients", "postscreen"]) || self.has(&["fqrdns"]) {
            Ok(FieldSet::of(Field::Client))
        } else if self.is_table_of(&["header", "headers"]) {
            Ok(FieldSet::of(Field::Header))
        } else if self.is_table_of(&["recipient", "recipients", "rcpt"]) && !self.has(&["sender"]) {
            Err(FileError::OtherTable("recipients"))
        } else if self.format() == Some(Format::Cidr) {
            Ok(FieldSet::of(Field::Client))
        } else {
            Ok(FieldSet::NONE)
        }
    }
}
