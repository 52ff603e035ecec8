//! One decision as it is stored. The order of fields and variants here is the stored format.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::net::IpAddr;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::time::Time;
use crate::action::Action;
use crate::entry::Field;
use crate::live::is_stored_list;
use crate::mail;
use crate::verdict::{self, EntryKey, Reference, one_line};

/// The most bytes that are stored of each text that a sender chooses.
const MAX_TEXT_BYTES: usize = 400;

/// Whether something in the history is about an address that is to be forgotten.
pub type IsErased<'a> = dyn Fn(StoredItem) -> bool + Sync + 'a;
/// A quick test of a block's encoded events. If it returns false, they are not decoded.
pub type Prefilter<'a> = dyn Fn(&[u8]) -> bool + Sync + 'a;

/// Something in the history that may be about an address.
#[derive(Clone, Copy)]
pub enum StoredItem<'a> {
    /// Any text of a hit, with the time of the hit.
    Text(&'a str, SystemTime),
    /// A live entry that matched. It is older than the hit.
    LiveEntry(&'a str),
    /// An entry's count, with a time at which it was counted.
    Count(EntryKey, SystemTime),
}

/// What became of a message, as reports count it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MessageOutcome {
    Rejected,
    Discarded,
    Quarantined,
    Deferred,
    Tagged,
    /// Only an entry that logs has matched, or `dry_run` is set.
    DryRun,
    /// An allow or a `DUNNO` has cancelled every block.
    Allowed,
    Exempt,
    /// Deferred or refused because it could not be checked.
    Unchecked,
    /// DNS, HTTP or a table has answered "listed", so no message is known.
    Lookup,
}

/// A decision with a hit, or any other reply that carries a reference.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event<'a> {
    pub at: Time,
    pub reference: Reference,
    pub protocol: Cow<'a, str>,
    /// `None` if no block applied, or if a later event gives the outcome.
    pub outcome: Option<MessageOutcome>,
    /// What else happened, such as a read that failed.
    pub note: Option<Cow<'a, str>>,
    pub client: Option<IpAddr>,
    /// The recipients, separated by commas.
    pub recipient: Option<Cow<'a, str>>,
    pub queue_id: Option<Cow<'a, str>>,
    pub message_id: Option<Cow<'a, str>>,
    pub facts: Vec<StoredFact<'a>>,
    pub findings: Vec<StoredFinding<'a>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredFact<'a> {
    pub field: Field,
    pub found_in: Cow<'a, str>,
    pub value: Cow<'a, str>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredFinding<'a> {
    pub fact: StoredFact<'a>,
    pub unwrapped: Option<Cow<'a, str>>,
    pub matched: Option<Cow<'a, str>>,
    pub key: EntryKey,
    pub citation: StoredCitation<'a>,
    pub action: Action,
    /// What became of the finding, in the word that the log uses.
    pub outcome: Cow<'a, str>,
    /// The entry that allowed the value, or ended the search.
    pub by: Option<StoredCitation<'a>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredCitation<'a> {
    pub list: Cow<'a, str>,
    pub entry: Cow<'a, str>,
    pub source: Cow<'a, str>,
    pub line: u64,
}

/// Cuts out the middle of a long text, since an address has its domain at the end.
pub fn shortened(text: Cow<str>) -> Cow<str> {
    if text.len() <= MAX_TEXT_BYTES {
        return text;
    }
    let start = &text[..text.floor_char_boundary(MAX_TEXT_BYTES / 2)];
    format!("{start}…{}", &text[text.ceil_char_boundary(text.len() - MAX_TEXT_BYTES / 2)..]).into()
}

impl MessageOutcome {
    pub fn of(action: Action) -> Self {
        match action {
            Action::Reject => Self::Rejected,
            Action::Discard => Self::Discarded,
            Action::Quarantine => Self::Quarantined,
            Action::Defer => Self::Deferred,
            Action::Tag => Self::Tagged,
            Action::Log => Self::DryRun,
        }
    }

    /// Whether an entry has kept the message from its recipient.
    pub fn is_blocked(self) -> bool {
        self <= Self::Deferred
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Discarded => "discarded",
            Self::Quarantined => "quarantined",
            Self::Deferred => "deferred",
            Self::Tagged => "tagged and delivered",
            Self::DryRun => "logged only",
            Self::Allowed => "listed, but allowed",
            Self::Exempt => "listed, but exempt",
            Self::Unchecked => "could not be checked",
            Self::Lookup => "look-up answered as listed",
        }
    }
}

impl<'a> StoredFact<'a> {
    pub fn of(fact: &'a mail::Fact) -> Self {
        let value = shortened(fact.value.received());
        Self { field: fact.field, found_in: fact.origin.name().into(), value }
    }
}

impl<'a> StoredFinding<'a> {
    pub fn of(hit: &'a verdict::Hit, outcome: &'a str, by: Option<&'a verdict::Citation>) -> Self {
        let text = |text: &'a String| shortened(text.into());
        Self {
            fact: StoredFact {
                field: hit.field,
                found_in: hit.origin.name().into(),
                value: text(&hit.value),
            },
            unwrapped: hit.unwrapped.as_ref().map(text),
            matched: hit.matched.as_ref().map(text),
            key: hit.key,
            citation: StoredCitation::of(&hit.citation),
            action: hit.action,
            outcome: outcome.into(),
            by: by.map(StoredCitation::of),
        }
    }

    pub fn has_decided(&self) -> bool {
        matches!(&*self.outcome, "applied" | "not-split")
    }

    pub(super) fn citations(&self) -> impl Iterator<Item = &StoredCitation<'_>> {
        [Some(&self.citation), self.by.as_ref()].into_iter().flatten()
    }

    pub(super) fn texts(&self) -> impl Iterator<Item = &str> {
        let cited = self.citations().flat_map(|citation| [&*citation.list, &citation.entry]);
        let parts = [&self.unwrapped, &self.matched].into_iter().filter_map(Option::as_deref);
        [&*self.fact.value].into_iter().chain(parts).chain(cited)
    }
}

impl<'a> StoredCitation<'a> {
    fn of(verdict::Citation { list, entry, source, line }: &'a verdict::Citation) -> Self {
        Self { list: (**list).into(), entry: entry.into(), source: (**source).into(), line: *line }
    }
}

impl From<&StoredCitation<'_>> for verdict::Citation {
    fn from(StoredCitation { list, entry, source, line }: &StoredCitation) -> Self {
        let (list, source) = ((**list).into(), (**source).into());
        Self { list, entry: entry.to_string(), source, line: *line }
    }
}

impl Display for StoredCitation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        verdict::Citation::from(self).fmt(f)
    }
}

impl Event<'_> {
    /// The texts of the mail itself, which all its findings share.
    pub(super) fn texts(&self) -> impl Iterator<Item = &str> {
        let details = [&self.note, &self.recipient, &self.queue_id, &self.message_id];
        let facts = self.facts.iter().map(|fact| &*fact.value);
        details.into_iter().filter_map(Option::as_deref).chain(facts)
    }

    pub(super) fn names(&self, is_erased: &IsErased) -> bool {
        let mut all = self.texts().chain(self.findings.iter().flat_map(StoredFinding::texts));
        let mut cited = self.findings.iter().flat_map(StoredFinding::citations);
        all.any(|text| is_erased(StoredItem::Text(text, self.at.into())))
            || cited
                .any(|it| is_stored_list(&it.list) && is_erased(StoredItem::LiveEntry(&it.entry)))
    }

    /// What became of the mail, and why, in one line.
    pub fn headline(&self) -> String {
        let applied = self.findings.iter().find(|finding| finding.has_decided());
        let cause =
            applied.or(self.findings.first()).map(|StoredFinding { fact, citation, .. }| {
                format!("{} {} matches {citation}", fact.field, fact.value)
            });
        let parts = [self.outcome.map(|it| it.name()), self.note.as_deref(), cause.as_deref()];
        let line = parts.into_iter().flatten().collect::<Vec<_>>().join(": ");
        let is_open = self.outcome.is_none() && self.note.is_none();
        format!("{}{}", if is_open { "not refused at this step: " } else { "" }, one_line(&line))
    }

    /// Writes the headline, every fact and every finding.
    pub(super) fn describe(&self, node: &str, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { at, reference, protocol, .. } = self;
        let mut line = |text: &dyn Display| writeln!(f, "{}", one_line(&text.to_string()));
        line(&self.headline())?;
        line(&format_args!("at {at} on {node}, asked by {protocol}, ref {reference}"))?;
        line(&"")?;
        for StoredFact { field, found_in, value } in &self.facts {
            let is_nameless = *field == Field::Client && value == mail::UNKNOWN_HOST;
            let found_in = if is_nameless { "no confirmed host name" } else { found_in };
            line(&format_args!("  {:<10} {value} ({found_in})", field.name()))?;
        }
        let details = [&self.recipient, &self.queue_id, &self.message_id];
        for (name, value) in ["recipient", "queue id", "Message-ID"].into_iter().zip(details) {
            value.iter().try_for_each(|value| line(&format_args!("  {name:<10} {value}")))?;
        }
        for StoredFinding { fact, unwrapped, matched, citation, action, outcome, by, .. } in
            &self.findings
        {
            line(&"")?;
            line(&format_args!("{} {} ({})", fact.field, fact.value, fact.found_in))?;
            unwrapped
                .iter()
                .try_for_each(|inner| line(&format_args!("  forwarded for {inner}")))?;
            matched.iter().try_for_each(|part| line(&format_args!("  at {part:?}")))?;
            let by = by.as_ref().map(|by| format!(" by {by}")).unwrap_or_default();
            line(&format_args!("  {action} by {citation}: {outcome}{by}"))?;
        }
        Ok(())
    }
}
