//! Telling the format from a file's name and its first lines.

use super::csv::Sample;
use super::{Fault, Format, Item, ReadOptions, json, text};
use crate::entry::{Field, FieldSet};

const PAGE_STARTS: &[&str] =
    &["!doctype", "?xml", "!--", "html", "head", "body", "meta", "title", "script", "div", "h1"];
const SAMPLE_LINES: usize = 100;

pub fn format(head: &str, name: &str, options: &ReadOptions) -> Result<Format, Fault> {
    refuse_other_files(head)?;
    if !matches!(options.format, Format::Auto | Format::Fingerprints) {
        return Ok(options.format);
    }
    let name = name.rsplit('/').next().unwrap_or(name).to_ascii_lowercase();
    let name = name.trim_end_matches(".gz").trim_end_matches(".zst");
    Ok(match name.rsplit_once('.').map_or("", |(_, extension)| extension) {
        _ if json::is_json(head) => Format::Json,
        "json" | "jsonl" | "ndjson" => Format::Json,
        "csv" | "tsv" => Format::Csv,
        "pcre" => Format::Pcre,
        "regexp" => Format::Regexp,
        "inc" => Format::Rspamd,
        _ if is_table(head, options.column.as_deref()) => Format::Csv,
        _ => Format::Plain,
    })
}

/// The fields of lines that name none: as set, or else by Postfix's customary file names.
pub fn fields(name: &str, options: &ReadOptions) -> FieldSet {
    if !options.fields.is_empty() {
        return options.fields;
    }
    let name = name.rsplit('/').next().unwrap_or(name).to_ascii_lowercase();
    match name.split('.').next().unwrap_or_default() {
        "client_access" | "client_checks" => FieldSet::of(Field::Client),
        "helo_access" | "helo_checks" => FieldSet::of(Field::Helo),
        "header_checks" => FieldSet::of(Field::Header),
        _ => FieldSet::NONE,
    }
}

/// Whatever makes sense as lines is read so, unless a header says otherwise.
fn is_table(head: &str, chosen: Option<&str>) -> bool {
    let (mut readable, mut unreadable, mut has_entry) = (0, 0, false);
    let is_content = |line: &&str| !line.trim().is_empty() && !line.starts_with('#');
    for line in head.lines().filter(is_content).take(SAMPLE_LINES) {
        let mut has_problem = false;
        text::parse_line(line, 1, &mut |_, item| {
            has_problem |= matches!(item, Item::Problem(_));
            has_entry |= matches!(item, Item::Entry(_));
        });
        *(if has_problem { &mut unreadable } else { &mut readable }) += 1;
    }
    if unreadable == 0 && chosen.is_none() {
        return false;
    }
    let sample = Sample::new(head, chosen);
    let (width, rows) = sample.shape();
    // One row may be a mistyped entry, and two cells around a tab a line of an access table.
    let is_regular = rows > 1 && width > if has_entry && sample.is_split_at_tabs() { 2 } else { 1 };
    sample.has_header() || is_regular && unreadable > readable || chosen.is_some() && width > 1
}

fn refuse_other_files(head: &str) -> Result<(), Fault> {
    let tag =
        head.trim_start().strip_prefix('<').and_then(|tag| tag.split([' ', '>', '\n']).next());
    if tag.is_some_and(|tag| PAGE_STARTS.iter().any(|s| tag.trim().eq_ignore_ascii_case(s))) {
        Err(Fault::Html)
    } else if head.starts_with("PK\x03\x04") {
        Err(Fault::Archive)
    } else if head.contains('\0') {
        Err(Fault::Binary)
    } else {
        Ok(())
    }
}
