//! What a line of a list says, whatever format it came in.

mod conditions;
mod delimited;
mod field;
mod network;
mod target;
mod zone;

use std::fmt;

use crate::action::{Action, Reply};
use crate::address::KeyError;

pub use conditions::{CONDITION_NAMES, Conditions, Verified};
pub use delimited::Delimited;
pub use field::{Field, FieldSet, Stage, Syntax};
pub use network::{Network, NetworkError};
pub use target::{Oversized, Pattern, Reach, Target, check_pattern_size};
pub use zone::{
    Dataset, DatasetId, DatasetKind, DefaultValue, Listing, MAX_TXT_BYTES, NameServers, Soa,
    ZoneData, ZoneSetting, ZoneValue,
};

/// One entry. It prints as a line of a plain list that reads back as the same entry.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Entry<'a> {
    pub field: Field,
    pub target: Target<'a>,
    pub conditions: Conditions<'a>,
    pub effect: Effect<'a>,
    /// The DNS answer of an entry from an rbldnsd file. A plain list has no syntax for it, so it is
    /// not printed.
    pub zone_value: Option<ZoneValue<'a>>,
}

/// What an entry does to the mail that it matches.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Effect<'a> {
    /// The line names no effect: it blocks in a block list and allows in an allow list.
    Listed,
    /// `OK`, `welcomelist_from`: allows in any list.
    Allow,
    /// `BLOCK`, `blocklist_from`: blocks with the list's action, in any list.
    Block,
    /// `DUNNO`: ends the search in this list.
    Stop,
    /// An access-table action, which concerns the envelope only unless the list sets `headers`.
    Access(Action, Reply<'a>),
}

/// Why a target or a condition cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EntryError {
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error("the regex has no closing slash, or a flag other than i; write /regex/")]
    Regex,
    #[error(
        "the pattern holds a blank or punctuation that no address has; correct it or write a /regex/"
    )]
    Glob,
    #[error(transparent)]
    Network(#[from] NetworkError),
    #[error("a {0} entry names a host; write a domain, an IP address, a glob or a /regex/")]
    NoHost(Field),
    #[error("a {0} entry is some text in double quotes, or a /regex/; close the quotes")]
    NoText(Field),
    #[error("a header entry is a regex; write header:/^Name:.*text/")]
    NoRegex,
    #[error("recipient= takes a mailbox or a domain, such as ann@example.org or example.org")]
    Recipient,
    #[error("client= takes an IP address or a CIDR range such as 192.0.2.0/24")]
    Client,
    #[error("helo= takes a host name")]
    Helo,
    #[error("verified= takes yes, spf, dkim or no")]
    Verified,
    #[error("only a sender can be verified; remove verified=, or name a sender")]
    VerifiedField,
}

impl<'a> Entry<'a> {
    /// An entry with no conditions and no effect of its own.
    pub fn new(field: Field, target: Target<'a>) -> Self {
        let (conditions, effect) = (Conditions::default(), Effect::Listed);
        Self { field, target, conditions, effect, zone_value: None }
    }

    /// Like [`Self::new`], as a client entry for a network and as a sender entry otherwise.
    pub fn listed(target: Target<'a>) -> Self {
        Self::new(target.usual_field(), target)
    }

    pub fn pattern(&self) -> Option<&Pattern<'a>> {
        if let Target::Pattern(pattern) = &self.target { Some(pattern) } else { None }
    }

    /// Whether a block of this entry means "only those whom I allow": `*@*`, or `*` for a
    /// recipient.
    pub fn is_catch_all(&self) -> bool {
        let Conditions { client, helo, verified, .. } = &self.conditions;
        self.field == Field::Sender
            && verified.is_none()
            && match &self.target {
                Target::Anyone => client.is_none() && helo.is_none(),
                Target::Pattern(Pattern::Glob(glob)) => glob == "*@*",
                _ => false,
            }
    }

    /// The entry without its conditions and action, as it is written.
    pub fn head(&self) -> impl fmt::Display {
        fmt::from_fn(|f| match self.field == self.target.usual_field() {
            true => write!(f, "{}", self.target),
            false if matches!(self.target, Target::Pattern(Pattern::Regex(_))) => {
                write!(f, "{}:{}", self.field, delimited::hide_brackets(self.target.to_string()))
            }
            false => write!(f, "{}:{}", self.field, self.target),
        })
    }

    pub fn into_owned(self) -> Entry<'static> {
        Entry {
            field: self.field,
            target: self.target.into_owned(),
            conditions: self.conditions.into_owned(),
            effect: match self.effect {
                Effect::Listed => Effect::Listed,
                Effect::Allow => Effect::Allow,
                Effect::Block => Effect::Block,
                Effect::Stop => Effect::Stop,
                Effect::Access(action, reply) => Effect::Access(action, reply.into_owned()),
            },
            zone_value: self.zone_value.map(ZoneValue::into_owned),
        }
    }
}

impl fmt::Display for Entry<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.head(), self.conditions)?;
        let (action, reply) = match &self.effect {
            Effect::Listed => return Ok(()),
            Effect::Allow => return f.write_str(" OK"),
            Effect::Block => return f.write_str(" BLOCK"),
            Effect::Stop => return f.write_str(" DUNNO"),
            Effect::Access(action, reply) => (action, reply),
        };
        match (reply.code, action) {
            (Some(code), _) => write!(f, " {code}")?,
            (None, Action::Reject) => f.write_str(" REJECT")?,
            (None, Action::Discard) => f.write_str(" DISCARD")?,
            (None, Action::Defer) => f.write_str(" DEFER")?,
            (None, Action::Quarantine) => f.write_str(" HOLD")?,
            (None, Action::Tag) => f.write_str(" TAG")?,
            (None, Action::Log) => f.write_str(" WARN")?,
        }
        match &*reply.text {
            "" => Ok(()),
            text if needs_quotes(text) => write!(f, " {}", target::quoted(text)),
            text => write!(f, " {text}"),
        }
    }
}

/// Whether a reply must be quoted, because a part could be taken for a comment, a condition or a
/// sender, or it has outer blanks.
fn needs_quotes(text: &str) -> bool {
    let is_unsafe_edge = |c: char| c == '"' || !(c.is_ascii_graphic() || c.is_alphanumeric());
    let has_prefix =
        text.split(':').skip(1).any(|rest| !rest.is_empty() && !rest.starts_with([' ', '/']));
    text.starts_with(is_unsafe_edge)
        || text.ends_with(is_unsafe_edge)
        || text.contains(['#', '=', '>'])
        || has_prefix
}
