//! Telling the line-based formats apart, by the first lines of a file.

use super::continuation::{self, Logical};
use super::{cidr, domain_lists, rbldnsd};
use crate::entry::Field;
use crate::list::tail::{ExtraWords, action, is_table_action};
use crate::list::words::{split_word, trim};
use crate::list::{FileError, Format, network};

const FIRST_LINES: usize = 20;

/// The lines that are neither empty nor comments, trimmed.
fn content(head: &str) -> impl Iterator<Item = &str> + Clone {
    head.lines().map(trim).filter(|line| !line.is_empty() && !line.starts_with(['#', ';']))
}

fn holds_for_most<'a>(lines: impl Iterator<Item = &'a str>, test: impl Fn(&str) -> bool) -> bool {
    lines.take(FIRST_LINES).map(|line| if test(line) { 1 } else { -1 }).sum::<i32>() > 0
}

/// Tells the format of a file of lines. `is_named_table` says that it has the name of a Postfix
/// table.
pub fn format_of_lines(head: &str, is_named_table: bool) -> Format {
    let first = content(head).next().unwrap_or_default();
    let rules = content(head).filter(|line| !line.starts_with(['!', '[']));
    let data = content(head).filter(|line| !rbldnsd::is_setting(line));
    let is_network = |line: &str| {
        let word = line.trim_start_matches('!').split([' ', '\t']).next().unwrap_or(line);
        network::parse_abbreviated(word).is_ok()
    };
    let starts_zone = first.starts_with(['$', '@']) && !first.contains('.')
        || first.starts_with("$ORIGIN")
        || first.split_ascii_whitespace().any(|word| word == "SOA");
    if is_named_table {
        // Names and shortened addresses are keys of a hash table, whose order means nothing.
        let is_key = |line: &str| {
            let (word, rest) = split_word(line);
            action(rest, ExtraWords::Actions).is_some()
                && !word.is_empty()
                && !word.starts_with(['!', '#'])
                && network::parse(word).is_none()
        };
        let is_cidr = head.lines().any(cidr::is_rule) && !head.lines().any(is_key);
        if is_cidr { Format::Cidr } else { Format::Access }
    } else if head.lines().any(rbldnsd::is_dataset_line) {
        Format::Combined
    } else if first.to_ascii_lowercase().starts_with("[adblock")
        || first.starts_with("! ") && rules.clone().any(domain_lists::is_adblock_rule)
        || holds_for_most(rules, domain_lists::is_adblock_rule)
    {
        Format::Adblock
    } else if starts_zone && content(head).any(domain_lists::is_rpz_rule)
        || holds_for_most(content(head), domain_lists::is_rpz_rule)
    {
        Format::Rpz
    } else if rbldnsd::is_setting(first) && holds_for_most(data, is_network) {
        Format::Ip4set
    } else if is_access_table(head) {
        Format::Access
    } else {
        Format::Plain
    }
}

/// Whether the file is an access table. Its lines vote in order until one side is clearly ahead, so
/// that what is appended to a file does not change how its start is read.
fn is_access_table(head: &str) -> bool {
    let (mut lead, mut votes) = (0, 0);
    continuation::for_each(head, 1, Some(ExtraWords::Remarks), |Logical { text: line, .. }| {
        if (-1..3).contains(&lead) && votes < FIRST_LINES && !line.starts_with(';') {
            let is_rule = Field::split_prefix(line).is_none()
                && !split_word(line).0.ends_with([',', ';'])
                && continuation::after_target(line).is_some_and(is_table_action);
            lead += if is_rule { 1 } else { -1 };
            votes += 1;
        }
    });
    lead > 0
}

/// Whether any line has more than its entry and a marked remark.
pub fn has_actions(head: &str) -> bool {
    content(head).any(|line| {
        line.contains([' ', '\t']) && split_word(line).1.starts_with(char::is_alphanumeric)
    }) || head.contains("\n ")
        || head.contains("\n\t")
}

/// Refuses filter scripts, in which a sender and its action stand on different lines.
pub fn refuse_scripts(head: &str) -> Result<(), FileError> {
    let is_sieve = |line: &str| {
        let (word, rest) = split_word(line);
        let test = rest.strip_prefix("not ").unwrap_or(rest);
        let is_test = ["address :", "envelope :", "header :", "anyof", "allof"];
        word == "require" && rest.starts_with(['[', '"']) && line.contains([';', '['])
            || word == "if" && is_test.iter().any(|start| test.starts_with(start))
    };
    let is_recipe = |line: &str| {
        line.strip_prefix(":0").is_some_and(|flags| {
            flags
                .split(':')
                .next()
                .is_some_and(|it| it.chars().all(|c| " HBDAaEehbfcwWir".contains(c)))
        })
    };
    let first = content(head).next().unwrap_or_default();
    if first.starts_with('<') && head.contains("<apps:property") {
        Err(FileError::Script("an export of Gmail's filters"))
    } else if first.starts_with("version=\"") && head.contains("\nlogging=\"") {
        Err(FileError::Script("a file of Thunderbird's filters"))
    } else if content(head).any(is_sieve) {
        Err(FileError::Script("a Sieve script"))
    } else if content(head).any(is_recipe) && content(head).any(|line| line.starts_with('*')) {
        Err(FileError::Script("a file of procmail recipes"))
    } else {
        Ok(())
    }
}
