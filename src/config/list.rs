//! The `[[list]]` sections.

use std::collections::HashSet;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use anyhow::{Result, bail, ensure};
use regex::Regex;
use serde::Deserialize;

use super::checks::{check_headers, choice, choices, parse_each, some_or_several, unique_name};
use super::source::{
    CommandKeys, CommandLine, CommandSettings, FeedKeys, FeedSettings, Source, public_keys,
};
use crate::action::{Action, Reply};
use crate::address::{Key, Protected};
use crate::compile::CompileOptions;
use crate::compile::guard::Guard;
use crate::engine::{ListKind, ListRules};
use crate::entry::{Conditions, FieldSet};
use crate::filter::{FilterKind, FilterSpec};
use crate::list::{Columns, Format, ReadOptions};
use crate::live::{LEARNED_LIST, LIVE_LIST};
use crate::text::regex;

/// A scheme, or a user with a password, in a path.
static URL_START: LazyLock<Regex> = LazyLock::new(|| regex("/(https?:/|[^/]*:[^/]*@)"));

/// One list: its rules, where it comes from, and how it is compiled.
#[derive(Clone, Debug, PartialEq)]
pub struct ListSettings {
    pub rules: ListRules,
    pub source: Source,
    pub compile: CompileOptions,
}

impl ListSettings {
    /// Whether this is an allow list, without which mail that would be blocked must be deferred.
    pub fn is_needed_to_block(&self) -> bool {
        self.rules.kind == ListKind::Allow && self.rules.action != Action::Log
    }
}

/// One `[[list]]`, as it is written.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ListSection {
    name: Option<String>,
    source: PathBuf,
    command: Option<CommandLine>,
    #[serde(deserialize_with = "choice")]
    kind: ListKind,
    #[serde(deserialize_with = "choice")]
    action: Option<Action>,
    reply: Option<String>,
    dns_code: Option<String>,
    dns_text: Option<String>,
    dns_only: bool,
    r#final: bool,
    verified: bool,
    headers: Option<Vec<Arc<str>>>,
    recipients: Option<Vec<String>>,
    #[serde(deserialize_with = "choice")]
    format: Format,
    column: Option<String>,
    columns: Columns,
    #[serde(deserialize_with = "choices")]
    field: FieldSet,
    #[serde(deserialize_with = "choice")]
    filter: Option<FilterKind>,
    false_positive_rate: Option<f64>,
    trusted: Option<bool>,
    refresh: Option<String>,
    timeout: Option<String>,
    max_size: Option<String>,
    token_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
    #[serde(deserialize_with = "some_or_several")]
    public_key: Option<Vec<String>>,
}

/// What a list takes from the rest of the settings.
pub struct ListDefaults<'a> {
    pub base: &'a Path,
    pub filter: FilterSpec,
    pub protect: &'a [Key<'static>],
    pub guard: &'a Guard,
    pub sha1_keys: bool,
}

/// Pairs each list with a unique name. A list without one is called after its file.
pub fn name_each(lists: Vec<ListSection>) -> Result<Vec<(String, ListSection)>> {
    let mut taken = HashSet::from([LIVE_LIST, LEARNED_LIST].map(String::from));
    for name in lists.iter().filter_map(|list| list.name.as_ref()) {
        ensure!(
            !name.is_empty() && !name.contains(char::is_control),
            "{name:?} cannot name a list; use plain text"
        );
        ensure!(taken.insert(name.clone()), "the list name {name:?} is taken; choose another");
    }
    let name = |list: ListSection| {
        ensure!(
            list.name.is_some() || list.url().is_none() && list.command.is_none(),
            "a {} has no name; add name = \"...\" to its [[list]]",
            if list.command.is_some() { "command" } else { "feed" }
        );
        let name = list.name.clone().unwrap_or_else(|| {
            let stem = list.source.file_stem().map_or("list".into(), |stem| stem.to_string_lossy());
            unique_name(&stem, &mut taken)
        });
        Ok((name, list))
    };
    lists.into_iter().map(name).collect()
}

impl ListSection {
    /// The section for a list that is named on the command line.
    pub fn from_flags(source: PathBuf, kind: ListKind, read: &ReadOptions) -> Self {
        let ReadOptions { format, column, columns, fields, .. } = read.clone();
        Self { source, kind, format, column, columns, field: fields, ..Self::default() }
    }

    fn url(&self) -> Option<&str> {
        self.source.to_str().filter(|source| !source.starts_with('/') && source.contains("://"))
    }

    pub fn into_settings(self, name: &str, defaults: &ListDefaults) -> Result<ListSettings> {
        ensure!(
            self.source != Path::new("") || self.command.is_some(),
            "it has no source; add source = \"FILE\", a directory or an https URL, or a command"
        );
        let source = self.source(defaults.base)?;
        let is_feed = source.feed().is_some();
        let is_trusted = self.trusted.unwrap_or(!is_feed);
        let action = match (self.action, self.kind) {
            (None, ListKind::Block) if is_feed => {
                bail!(
                    "a feed must name its action; start with action = \"log\" to see what it would block"
                )
            }
            (action, _) => action.unwrap_or(Action::Reject),
        };
        ensure!(
            is_trusted || self.kind == ListKind::Block,
            "only a trusted list can allow senders; add trusted = true if you rely on its publisher"
        );
        ensure!(
            self.column.is_none() || self.columns.sender.is_none(),
            "column and columns both name the senders; remove column"
        );
        ensure!(
            !self.dns_only || self.kind == ListKind::Block,
            "dns_only is for lists that a zone answers with, also with good senders; remove kind"
        );
        check_headers(self.headers.as_deref())?;
        let recipients = match &self.recipients {
            None => Vec::new(),
            Some(texts) => {
                ensure!(
                    !texts.is_empty(),
                    "recipients is empty; name some, or remove it to cover everybody"
                );
                ensure!(action.suits_one_recipient(), Action::NOT_FOR_ONE_RECIPIENT);
                parse_each("recipients", texts, |text| {
                    Ok(Conditions::parse_recipient(text)?.into_owned())
                })?
            }
        };
        let filter = FilterSpec {
            kind: self.filter.unwrap_or(defaults.filter.kind),
            false_positive_rate: self.false_positive_rate.or(defaults.filter.false_positive_rate),
        };
        filter.validate()?;
        Ok(ListSettings {
            rules: ListRules {
                action,
                reply: self
                    .reply
                    .as_deref()
                    .map_or(Ok(Reply::default()), |text| parse_reply(text, action))?,
                dns_code: self.dns_code.as_deref().map(parse_dns_code).transpose()?,
                dns_text: self.dns_text,
                is_dns_only: self.dns_only,
                is_final: self.r#final,
                needs_proof: self.verified,
                headers: self.headers,
                recipients,
                protected: (!is_trusted).then(|| Protected::new(defaults.protect)),
                ..ListRules::new(name, self.kind)
            },
            source,
            compile: CompileOptions {
                read: ReadOptions {
                    format: self.format,
                    column: self.column,
                    columns: self.columns,
                    fields: self.field,
                    is_allow_list: self.kind == ListKind::Allow,
                    needs_proof: self.verified,
                },
                filter,
                sha1_keys: defaults.sha1_keys,
                guard: (!is_trusted).then(|| defaults.guard.clone().up_to(action)),
                recipients: None,
            },
        })
    }

    fn source(&self, base: &Path) -> Result<Source> {
        let keys = FeedKeys {
            refresh: self.refresh.clone(),
            timeout: self.timeout.clone(),
            max_size: self.max_size.clone(),
            token_file: self.token_file.as_ref().map(|path| base.join(path)),
            ca_file: self.ca_file.as_ref().map(|path| base.join(path)),
            public_keys: self
                .public_key
                .as_deref()
                .map(|it| public_keys(it, base))
                .transpose()?
                .unwrap_or_default(),
        };
        if let Some(command) = self.command.clone() {
            ensure!(self.source == Path::new(""), "it has a source and a command; remove one");
            let FeedKeys { refresh, timeout, max_size, .. } = keys.clone();
            ensure!(
                FeedKeys { refresh: None, timeout: None, max_size: None, ..keys }
                    == FeedKeys::default(),
                "of the keys of a feed, a command takes only refresh, timeout and max_size"
            );
            let keys = CommandKeys { command, refresh, timeout, max_size };
            return Ok(Source::Command(Box::new(CommandSettings::new(keys, base)?)));
        }
        if let Some(url) = self.url() {
            return Ok(Source::Feed(Box::new(FeedSettings::new(url, keys)?)));
        }
        ensure!(
            keys == FeedKeys::default(),
            "refresh, timeout, max_size, token_file, ca_file and public_key are for https sources; files are watched for changes"
        );
        let path: PathBuf = base.join(&self.source).components().collect();
        // The path is not quoted, since it may hold a password.
        ensure!(
            !URL_START.is_match(&path.to_string_lossy()) || path.exists(),
            "this is no file, and looks like a URL; a feed is a [[list]] in the settings whose source begins with https://"
        );
        Ok(Source::Local(path))
    }
}

/// Parses a return code from 127.0.0.2 up. Clients ignore other addresses, and take 127.0.0.1 for a
/// sign of a broken list (RFC 5782).
fn parse_dns_code(text: &str) -> Result<Ipv4Addr> {
    match crate::list::parse_code(text.trim()) {
        Ok(code) if code.is_loopback() && code > Ipv4Addr::LOCALHOST => Ok(code),
        _ => bail!("dns_code: {text:?} is no return code; write one such as 127.0.0.2"),
    }
}

/// Parses a `reply`, which may start with an SMTP code that suits the action.
fn parse_reply(text: &str, action: Action) -> Result<Reply<'static>> {
    let (first, rest) = text.split_once(' ').unwrap_or((text, ""));
    let Some(code) = first.parse().ok().filter(|code| (400..600).contains(code)) else {
        return Ok(Reply { code: None, text: text.to_owned().into() });
    };
    match action {
        Action::Reject => ensure!(
            code >= 500,
            "reply: {code} is a temporary code; use action = \"defer\" or a 5xx code"
        ),
        Action::Defer => ensure!(
            code < 500,
            "reply: {code} is a permanent code; use action = \"reject\" or a 4xx code"
        ),
        _ => {}
    }
    Ok(Reply { code: Some(code), text: rest.to_owned().into() })
}
