//! The one place where a verdict is made. `docs/verdicts.md` states the rules.
//!
//! `search` collects the entries that match an address, `weigh` ranks them, `conclude` combines
//! the addresses of a message, and `message` combines its recipients.

mod batch;
mod conclude;
mod counters;
mod explanation;
mod keys;
mod list;
mod message;
mod needs;
mod patterns;
mod question;
mod rank;
mod rulebook;
mod rules;
mod saved_message;
mod search;
mod situation;
mod suggestion;
mod trace;
mod weigh;

use std::net::IpAddr;

use crate::address::{Address, Key};
use crate::verdict::Origin;

pub use counters::Counters;
pub use explanation::Explanation;
pub use list::{List, ListError};
pub use message::{Fate, Group, Ruling, Tag};
pub use needs::Needs;
pub use question::{Question, QuestionError, Subject};
pub use rulebook::Rulebook;
pub use rules::{Exemptions, ListKind, ListRules, OnError, SiteRules};
pub use saved_message::SavedMessage;
pub use search::others::Slot;
pub use suggestion::Suggestion;
pub use trace::{Reason, Role, Step};

/// An address of a message. The one inside an SRS wrapper is found without help.
#[derive(Clone, Debug)]
pub struct Sender<'a> {
    pub address: Address<'a>,
    pub origin: Origin,
}

impl<'a> Sender<'a> {
    pub fn envelope(address: Address<'a>) -> Self {
        Self { address, origin: Origin::Envelope }
    }

    /// What a person or a script asks about. A bare domain stands for any sender there.
    #[inline]
    pub fn typed(text: &'a str) -> Self {
        let address = Address::parse(text);
        let is_domain =
            address.domain().is_empty() && text.contains('.') && Key::domain(text).is_ok();
        Self::envelope(if is_domain {
            Address::parse(&format!("@{text}")).into_owned()
        } else {
            address
        })
    }
}

/// What is known about a message. Entries that name something unknown do not match.
#[derive(Clone, Copy, Debug, Default)]
pub struct Query<'a> {
    pub senders: &'a [Sender<'a>],
    pub recipient: Option<&'a Address<'a>>,
    pub client: Option<IpAddr>,
    pub helo: Option<&'a str>,
    pub is_authenticated: bool,
}
