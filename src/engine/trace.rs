//! The steps of a decision, for `explain`.

use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::address::Fingerprint;
use crate::entry::Field;
use crate::verdict::{Citation, Origin};

/// What a matching entry does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Block,
    Allow,
    /// A `DUNNO`, which ends the search in its own list.
    Stop,
}

/// Why a matching entry does not count.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// The entry has an access-table action, and the address is in a header.
    EnvelopeOnly,
    HeaderNotChecked,
    /// The list is untrusted, and the sender is protected from such lists.
    Protected,
    /// The entry covers the domain alone, and the address is at a subdomain.
    DomainAlone,
    /// The entry covers subdomains alone, and the address is at the domain itself.
    SubdomainsAlone,
    /// The entry allows, and the client's host name is not confirmed.
    UnconfirmedName,
    /// The entry names another recipient, client or HELO name.
    OtherConditions,
    /// The entry needs a proof that the sender lacks.
    Unproven,
    /// The entry has `verified=no`, and the sender is proven or could not be checked.
    NoForgery,
    /// The entry has `verified=no`, and the address is not in `From`.
    FromOnly,
    /// Among a file's regexes with actions, the first match wins.
    EarlierRegex {
        line: u64,
    },
    /// In a zone file, a narrower line or an exclusion decides for its data set.
    YieldsInDataset {
        line: u64,
    },
    /// The entry is an exclusion in a zone file, and another data set there lists the value.
    OwnDatasetAlone,
}

/// One step of a decision. It prints as a line of `explain`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "snake_case")]
pub enum Step {
    /// The steps that follow concern this fact.
    #[serde(rename = "address")]
    Fact {
        field: Field,
        received: String,
        canonical: String,
        origin: Origin,
        is_unwrapped: bool,
    },
    /// A key was looked up, with conditions if any list has them.
    Key {
        key: String,
        fingerprint: Fingerprint,
    },
    /// Patterns were tried on these texts.
    Patterns {
        texts: Vec<String>,
    },
    /// The filter said "maybe", and the table has no such entry.
    FalseHit {
        list: Arc<str>,
    },
    Match {
        citation: Citation,
        role: Role,
    },
    SetAside {
        citation: Citation,
        reason: Reason,
    },
    ReadFailed {
        list: Arc<str>,
        cause: String,
    },
    /// An alias on the way from the recipient. A target without an address is a command, a file
    /// or an `:include:`.
    Alias {
        alias: String,
        targets: Vec<Option<String>>,
        source: Arc<str>,
        line: u64,
    },
    /// An address that might be a mailbox of its own is read as this user with an extension.
    Extension {
        address: String,
        user: String,
    },
    /// The recipient is judged only as it is written.
    NotExpanded {
        cause: String,
    },
    /// Of several mailboxes, this one is treated most mildly, and the steps that follow are its own.
    Mildest {
        mailbox: String,
    },
    /// The list applies to other recipients only.
    OtherRecipients {
        list: Arc<str>,
    },
}

impl Display for Step {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::Fact { field, received, canonical, origin, is_unwrapped } => {
                let inside = if *is_unwrapped { ", inside its SRS wrapper" } else { "" };
                match (field, origin) {
                    (Field::Sender, _) => write!(f, "{origin}{inside}: {received}")?,
                    (_, Origin::ReverseDns) => write!(f, "{field}, not confirmed: {received}")?,
                    _ => write!(f, "{field}: {received}")?,
                }
                if received.trim_matches(['<', '>']) != canonical && received != canonical {
                    write!(f, ", read as {canonical}")?;
                }
                Ok(())
            }
            Self::Key { key, fingerprint } => write!(f, "{fingerprint}  {key}"),
            Self::Patterns { texts } => write!(f, "{:16}  {}", "patterns", texts.join(", ")),
            Self::FalseHit { list } => {
                write!(f, "  false hit in the filter of list {list}; its table has no such entry")
            }
            Self::Match { citation, role: Role::Block } => write!(f, "  blocked by {citation}"),
            Self::Match { citation, role: Role::Allow } => write!(f, "  allowed by {citation}"),
            Self::Match { citation, role: Role::Stop } => {
                write!(f, "  {citation} ends the search in its list")
            }
            Self::SetAside { citation, reason } => {
                write!(f, "  {citation} does not count: it {reason}")
            }
            Self::ReadFailed { list, cause } => {
                write!(f, "  list {list} could not be read: {cause}")
            }
            Self::Alias { alias, targets, source, line } => {
                let other = "a command, file or list of its own";
                let names: Vec<_> =
                    targets.iter().map(|it| it.as_deref().unwrap_or(other)).collect();
                let line = if *line == 0 { String::new() } else { format!(":{line}") };
                write!(f, "{alias} leads to {} ({source}{line})", names.join(", "))
            }
            Self::Extension { address, user } => {
                write!(f, "{address} is no known mailbox, and is read as {user} with an extension")
            }
            Self::NotExpanded { cause } => write!(f, "its aliases are not followed: {cause}"),
            Self::Mildest { mailbox } => {
                write!(f, "the mildest verdict of its mailboxes holds, which is that for {mailbox}")
            }
            Self::OtherRecipients { list } => write!(f, "list {list} is for other recipients"),
        }
    }
}

/// Prints the rest of a sentence that begins "the entry".
impl Display for Reason {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::EnvelopeOnly => f.write_str("has an access-table action, which covers the envelope only unless its list sets `headers`"),
            Self::HeaderNotChecked => f.write_str("is not checked in that header; see `headers` in the settings"),
            Self::Protected => f.write_str("is in an untrusted list, which may not block a public suffix, a major provider or a domain in `protect`"),
            Self::DomainAlone => f.write_str("covers that domain alone; without its @ it would cover subdomains too"),
            Self::SubdomainsAlone => f.write_str("covers subdomains alone; without its leading dot it would cover the domain too"),
            Self::UnconfirmedName => f.write_str("allows a host name, and the client's name does not lead back to its address"),
            Self::OtherConditions => f.write_str("has conditions that this mail does not meet"),
            Self::Unproven => f.write_str("needs proof of the sender, and there is none"),
            Self::NoForgery => f.write_str("holds only where SPF and DKIM were both checked and neither proves the sender"),
            Self::FromOnly => f.write_str("has verified=no, which concerns From alone"),
            Self::YieldsInDataset { line: 0 } => write!(f, "yields to another line of its data set, as in rbldnsd"),
            Self::YieldsInDataset { line } => write!(f, "yields to line {line} of its data set, as in rbldnsd"),
            Self::OwnDatasetAlone => f.write_str("excludes from its own data set alone"),
            Self::EarlierRegex { line: 0 } => write!(f, "comes after another regex, and the first match wins"),
            Self::EarlierRegex { line } => write!(f, "comes after the regex in line {line}, and the first match wins"),
        }
    }
}
