//! Telling the format from a file's name and its first lines.

use super::csv::Sample;
use super::name::Name;
use super::{Fault, Format, Item, ReadOptions, json, text};

const PAGE_STARTS: &[&str] =
    &["!doctype", "?xml", "!--", "html", "head", "body", "meta", "title", "script", "div", "h1"];
const SAMPLE_LINES: usize = 100;

pub fn format(head: &str, name: &Name, options: &ReadOptions) -> Result<Format, Fault> {
    text::refuse_scripts(head)?;
    refuse_other_files(head)?;
    text::refuse_sections(head, options)?;
    let lines = || text::kind_of_lines(head, name.is_table());
    Ok(match (options.format, name.format()) {
        (Format::Auto | Format::Fingerprints, _) if json::is_json(head) => Format::Json,
        // Read as lines, the rows would lose their owners and actions.
        (Format::Auto, None) if options.columns.named().count() > 1 => Format::Csv,
        (Format::Auto | Format::Fingerprints, Some(format)) => format,
        (Format::Auto | Format::Fingerprints, None) => match lines() {
            Format::Plain if name.is_rspamd_map_of(options.fields) => Format::Rspamd,
            // Tabs and commas are at home in Postfix's own files.
            Format::Access if name.is_table() && options.all_columns().is_empty() => Format::Access,
            Format::Plain | Format::Access if is_table(head, options) => Format::Csv,
            format => format,
        },
        (Format::Plain, _) => lines(),
        (format, _) => format,
    })
}

/// Whatever makes sense as lines is read so, unless a header says otherwise.
fn is_table(head: &str, options: &ReadOptions) -> bool {
    let (mut readable, mut unreadable, mut has_entry, mut is_any_split) = (0, 0, false, false);
    let is_content = |line: &&str| !line.trim().is_empty() && !line.starts_with('#');
    for line in head.lines().filter(is_content).take(SAMPLE_LINES) {
        let mut has_problem = false;
        let is_split = line.split(' ').next().is_some_and(|word| word.contains([',', ';', '\t']));
        is_any_split |= line.contains([',', ';', '\t', '|']);
        text::parse_line(line, 1, &mut |_, item| {
            has_problem |= matches!(item, Item::Problem(_));
            // What follows a separator is as likely a cell as a remark.
            has_problem |= matches!(item, Item::Notice(_)) && is_split;
            has_entry |= matches!(item, Item::Entry(_));
        });
        *(if has_problem { &mut unreadable } else { &mut readable }) += 1;
    }
    is_any_split && Sample::new(head, options).is_table(readable >= unreadable, has_entry)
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
