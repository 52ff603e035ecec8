//! A mail as the engine sees it: a client, and facts that each have a field.

mod builder;
mod fact;
mod forward;
mod headers;
mod mbox;
mod proof;
mod saved;

use std::borrow::Cow;
use std::net::IpAddr;

use crate::address::{Address, canonical_domain};
use crate::entry::Field;
use crate::verdict::Origin;

pub use builder::{MailBuilder, MemoryBudget, Overrun, Selection};
pub use fact::{Fact, Value};
pub use forward::{EnclosedMail, Enclosure, enclosed_mails, is_forward_subject};
pub use headers::Headers;
pub use mbox::{MailFile, for_each_message};
pub use proof::{BodyHasher, BodyHashes, Check, CheckError, NoProof, Proof, Signature, Signatures};
pub use saved::{Excerpt, SavedMail};

/// The host name of a client that has no confirmed one, as Postfix writes it.
pub const UNKNOWN_HOST: &str = "unknown";

/// What is known about a mail. An entry that names something unknown does not match.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mail<'a> {
    pub client: Client<'a>,
    /// All facts but those of the client.
    pub facts: &'a [Fact<'a>],
    /// The mail server will ask again, with the headers.
    pub awaits_headers: bool,
    /// The results of SPF and DKIM, or `None` where they cannot be checked, as in a DNS query.
    pub proof: Option<&'a Proof>,
}

/// The SMTP client that sends the mail.
#[derive(Clone, Copy, Debug, Default)]
pub struct Client<'a> {
    pub address: Option<IpAddr>,
    /// The host name that leads back to the address, or [`UNKNOWN_HOST`].
    pub name: Option<&'a str>,
    /// The name that the address leads to, confirmed or not.
    pub reverse_name: Option<&'a str>,
    pub helo: Option<&'a str>,
    pub is_authenticated: bool,
}

impl<'a> Mail<'a> {
    pub fn of(facts: &'a [Fact<'a>]) -> Self {
        Self { facts, ..Self::default() }
    }

    /// The envelope sender as the client gave it.
    pub fn envelope_sender(&self) -> Option<&'a Address<'a>> {
        self.facts.iter().find_map(|fact| match (&fact.origin, &fact.value) {
            (Origin::Envelope, Value::Address(address)) => Some(address),
            _ => None,
        })
    }

    /// The domain for which SPF speaks: the envelope sender's, or the HELO name for a bounce.
    pub fn spf_domain(&self) -> Option<Cow<'a, str>> {
        match self.envelope_sender()? {
            sender if sender.is_null() => self.client.helo.map(canonical_domain),
            sender => Some(sender.domain().into()),
        }
    }

    /// Replaces the mail's facts with this one. A fact about the client goes into `client`.
    #[inline]
    pub fn with_only(mut self, fact: &'a Fact<'a>) -> Self {
        self.facts = &[];
        match (fact.field, &fact.value) {
            (Field::Client, Value::Ip(address)) => self.client.address = Some(*address),
            (Field::Client, Value::Host(name)) if fact.origin == Origin::ReverseDns => {
                self.client.reverse_name = Some(name);
            }
            (Field::Client, Value::Host(name)) => self.client.name = Some(name),
            (Field::Helo, Value::Host(name)) => self.client.helo = Some(name),
            _ => self.facts = std::slice::from_ref(fact),
        }
        self
    }
}

impl<'a> Client<'a> {
    /// The client's address, names and HELO, as facts.
    pub fn facts(&self) -> impl Iterator<Item = Fact<'a>> + use<'a> {
        let fact = |field, value, origin| Fact { field, value, origin };
        let host = |field, name: &'a str, origin| fact(field, Value::Host(name.into()), origin);
        // Sendmail writes the address in brackets for a name that it lacks.
        let is_name = |name: &&str| !name.starts_with('[') && *name != UNKNOWN_HOST;
        let name = self.name.map(|name| if is_name(&name) { name } else { UNKNOWN_HOST });
        let reverse_name = self.reverse_name.filter(|reverse| {
            is_name(reverse) && !name.is_some_and(|name| name.eq_ignore_ascii_case(reverse))
        });
        let address = self.address.map(|address| Value::Ip(address.to_canonical()));
        [
            address.map(|address| fact(Field::Client, address, Origin::Connection)),
            name.map(|name| host(Field::Client, name, Origin::Connection)),
            reverse_name.map(|name| host(Field::Client, name, Origin::ReverseDns)),
            self.helo.map(|name| host(Field::Helo, name, Origin::Connection)),
        ]
        .into_iter()
        .flatten()
    }
}
