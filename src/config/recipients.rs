//! The `[recipients]` section.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::checks::{one_or_several, parse_each, unique_name};
use super::list::ListSettings;
use super::source::{CommandKeys, CommandSettings, Source};
use crate::address::Key;
use crate::compile::{CompileOptions, RecipientTable};
use crate::engine::{ListKind, ListRules, RecipientRules};

/// The Postfix table types that are built from a text file at the table's path.
const TEXT_TABLES: [&str; 7] = ["hash", "btree", "lmdb", "cdb", "dbm", "sdbm", "texthash"];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RecipientsSection {
    delimiter: Option<String>,
    #[serde(deserialize_with = "table_keys")]
    aliases: Vec<TableKeys>,
    #[serde(deserialize_with = "table_keys")]
    mailboxes: Vec<TableKeys>,
    #[serde(deserialize_with = "one_or_several")]
    local_domains: Vec<String>,
    origin: Option<String>,
}

/// One table of aliases or mailboxes, as it is written.
enum TableKeys {
    Name(String),
    Command(CommandKeys),
}

/// Reads one table or an array of them, each a name or `{ command = [...] }`.
fn table_keys<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<TableKeys>, D::Error> {
    let table = |value| match value {
        Value::String(name) => Ok(TableKeys::Name(name)),
        Value::Object(_) => {
            serde_json::from_value(value).map(TableKeys::Command).map_err(D::Error::custom)
        }
        _ => Err(D::Error::custom("write a file's name in quotes, or { command = [...] }")),
    };
    match Value::deserialize(input)? {
        Value::Array(values) => values.into_iter().map(table).collect(),
        value => Ok(vec![table(value)?]),
    }
}

/// The path of the text behind a Postfix table name such as `hash:/etc/aliases`. `None` for a
/// database.
pub fn text_of_table(name: &str) -> Option<&str> {
    let name = name.trim_start_matches("proxy:");
    match name.split_once(':') {
        Some((kind, path)) if !kind.contains('/') => TEXT_TABLES.contains(&kind).then_some(path),
        _ => Some(name),
    }
}

impl RecipientsSection {
    pub fn rules(&self) -> Result<RecipientRules> {
        let delimiter = self.delimiter.clone().unwrap_or(RecipientRules::default().delimiter);
        ensure!(
            delimiter.chars().all(RecipientRules::can_delimit),
            "delimiter: {delimiter:?} must be punctuation other than @, without blanks, such as \"+-\"; write \"\" for none"
        );
        let domain = |text: &str| Ok(Key::domain(text)?.to_string());
        Ok(RecipientRules {
            delimiter,
            local_domains: parse_each("local_domains", &self.local_domains, domain)?,
            origin: parse_each("origin", self.origin.as_slice(), domain)?.pop(),
        })
    }

    pub fn aliases(&self, base: &Path, lists: &[ListSettings]) -> Result<Vec<ListSettings>> {
        tables(RecipientTable::Aliases, &self.aliases, base, lists)
    }

    pub fn mailboxes(&self, base: &Path, lists: &[ListSettings]) -> Result<Vec<ListSettings>> {
        tables(RecipientTable::Mailboxes, &self.mailboxes, base, lists)
    }
}

/// Makes list settings for each table. A table counts as an allow list, since allows would be
/// missed without it.
fn tables(
    kind: RecipientTable,
    tables: &[TableKeys],
    base: &Path,
    lists: &[ListSettings],
) -> Result<Vec<ListSettings>> {
    let (key, line) = match kind {
        RecipientTable::Aliases => ("aliases", "alias@domain mailbox@domain"),
        RecipientTable::Mailboxes => ("mailboxes", "mailbox@domain"),
    };
    let mut taken: HashSet<_> = lists.iter().map(|it| it.rules.name.to_string()).collect();
    let source = |table: &TableKeys| match table {
        TableKeys::Name(text) => {
            let path =
                text_of_table(text.trim()).filter(|path| !path.is_empty()).with_context(|| {
                    format!(
                        "{text:?}: only text files can be read; export the table to one, or write \
                     {{ command = [...] }} to print it, as lines of `{line}`"
                    )
                })?;
            let path: std::path::PathBuf = base.join(path).components().collect();
            let file = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            anyhow::Ok((Source::Local(path), file))
        }
        TableKeys::Command(keys) => {
            let command = CommandSettings::new(keys.clone(), base)?;
            let program = command.program_name().to_string();
            Ok((Source::Command(Box::new(command)), program))
        }
    };
    let list = |table| {
        let (source, file) = source(table).context(key)?;
        let name = unique_name(&format!("{key}:{file}"), &mut taken);
        Ok(ListSettings {
            rules: ListRules::new(&name, ListKind::Allow),
            source,
            compile: CompileOptions { recipients: Some(kind), ..CompileOptions::default() },
        })
    };
    tables.iter().map(list).collect()
}
