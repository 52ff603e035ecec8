//! The one place where a verdict is made. `docs/verdicts.md` states the rules.
//!
//! `decide` has the flow, and `recipient` finds the mailboxes that an address leads to. For each
//! fact, `probe` says where to look, `search` reads what is there, and `candidate` sets aside the
//! entries that do not count. `resolve` then applies the rules, asking `evidence` who is proven,
//! and `disposition` combines the recipients of a message.

mod candidate;
mod decide;
mod disposition;
mod evidence;
mod list;
mod list_set;
mod probe;
mod recipient;
mod resolve;
mod route;
mod rules;
mod search;
mod trace;
mod zone;

pub use candidate::entry_key;
pub use disposition::{Disposition, MessageDecision, RecipientGroup, Treatment};
pub use list::{List, ListError};
pub use list_set::{ListSet, Requirements};
pub use rules::{Exemptions, ListKind, ListRules, OnError, RecipientRules, SiteRules};
pub use search::Counters;
pub use trace::{Reason, Role, Step};
pub use zone::{ZoneLists, ZoneQuery};
