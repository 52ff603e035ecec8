//! The steps of a decision, for `explain`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::verdict::{Citation, Origin};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Block,
    Allow,
    /// Ends the search in its own list.
    Stop,
}

/// Why a matching entry does not count.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// It has an access-table action, and the address is in a header.
    EnvelopeOnly,
    HeaderNotChecked,
    /// Its list is untrusted, and the sender is protected from such lists.
    Protected,
    /// It covers the domain alone, and the address is at a subdomain.
    DomainAlone,
    /// It covers subdomains alone, and the address is at the domain itself.
    SubdomainsAlone,
    /// It names another recipient, client or HELO name.
    OtherConditions,
    /// Among a file's regexes with actions, the first match wins.
    EarlierRegex {
        line: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "snake_case")]
pub enum Step {
    /// The steps that follow concern this address.
    Address {
        received: String,
        canonical: String,
        origin: Origin,
        is_unwrapped: bool,
    },
    /// A key was looked up, with conditions if any list has them.
    Key {
        key: String,
        fingerprint: String,
    },
    /// Globs and regexes were tried on these texts.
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
    /// The list applies to other recipients only.
    OtherRecipients {
        list: Arc<str>,
    },
}
