//! One thing that is known about a mail.

use std::borrow::Cow;
use std::net::IpAddr;

use crate::address::{Address, Digest, Key, canonical_domain, fold_case, parse_ip};
use crate::entry::{Field, Pattern, Target};
use crate::extract::Link;
use crate::text::lossy;
use crate::verdict::Origin;

/// How much of a subject, name or header line is shown in logs and replies.
const MAX_SHOWN_BYTES: usize = 200;

/// One value that entries can match, and where in the mail it was found.
#[derive(Clone, Debug)]
pub struct Fact<'a> {
    pub field: Field,
    pub value: Value<'a>,
    pub origin: Origin,
}

#[derive(Clone, Debug)]
pub enum Value<'a> {
    /// A mail address. If it is an SRS wrapper, the engine also looks up the address inside.
    Address(Address<'a>),
    /// Any sender at this canonical domain. Entries for only some of its mailboxes do not count.
    Domain(Cow<'a, str>),
    /// The mailbox with this hash. Only entries for that very mailbox can block it.
    Hash(Digest),
    /// A host name as received. A HELO name can be any text.
    Host(Cow<'a, str>),
    Ip(IpAddr),
    /// A decoded name or subject, or an unfolded header line.
    Text(Cow<'a, [u8]>),
}

impl<'a> Fact<'a> {
    #[inline]
    pub fn sender(address: Address<'a>, origin: Origin) -> Self {
        Self { field: Field::Sender, value: Value::Address(address), origin }
    }

    #[inline]
    pub fn envelope(value: Value<'a>) -> Self {
        Self { field: Field::Sender, value, origin: Origin::Envelope }
    }

    pub fn link(link: Link) -> Self {
        let value = match link {
            Link::Host(name) => Value::Host(name.into()),
            Link::Ip(address) => Value::Ip(address),
            Link::Mailto(address) => Value::Address(Address::parse(&address).into_owned()),
        };
        Self { field: Field::Link, value, origin: Origin::Body }
    }

    /// Parses what a script asks about: an address, a domain, or a client's IP address.
    #[inline]
    pub fn asked(text: &'a str) -> Self {
        let address = Address::parse(text);
        if !address.domain().is_empty() {
            return Self::envelope(Value::Address(address));
        }
        match (parse_ip(text), Key::domain(text)) {
            (Some(_), _) => Self::asked_as(Field::Client, text),
            (_, Ok(domain)) if text.contains('.') => {
                Self::envelope(Value::Domain(domain.into_text()))
            }
            _ => Self::envelope(Value::Address(address)),
        }
    }

    /// Parses what a person types: all that [`Self::asked`] takes, a URL, or any value after its
    /// field's prefix.
    #[inline]
    pub fn typed(text: &'a str) -> Self {
        match Field::split_prefix(text) {
            Some((field, value)) => Self::asked_as(field, value),
            None if text.starts_with("http://") || text.starts_with("https://") => {
                Self::asked_as(Field::Link, text)
            }
            None => Self::asked(text),
        }
    }

    /// Parses a value of a known field. A name or subject may stand in quotes, and a link may be a
    /// whole URL.
    pub fn asked_as(field: Field, text: &'a str) -> Self {
        let host = || Value::Host(text.into());
        let unquoted = || match Target::parse_as(field, text) {
            Ok(Target::Pattern(Pattern::Text(inner))) => {
                Value::Text(inner.into_owned().into_bytes().into())
            }
            _ => Value::Text(text.as_bytes().into()),
        };
        let (value, origin) = match field {
            Field::Sender => return Self::asked(text),
            Field::Link => return Self::link(asked_link(text)),
            Field::Client => (parse_ip(text).map_or_else(host, Value::Ip), Origin::Connection),
            Field::Helo => (host(), Origin::Connection),
            Field::Name => (unquoted(), Origin::Header("From".into())),
            Field::Subject => (unquoted(), Origin::Header("Subject".into())),
            Field::Header => {
                let name = text.split(':').next().unwrap_or_default();
                (Value::Text(text.as_bytes().into()), Origin::Header(name.into()))
            }
        };
        Self { field, value, origin }
    }
}

/// Parses a URL, a host, an IP address or a mail address as a link.
fn asked_link(text: &str) -> Link {
    let url = url::Url::parse(text).ok().filter(|url| url.has_host() || url.scheme() == "mailto");
    let is_mailbox = text.split('/').next().is_some_and(|start| start.contains('@'));
    let url =
        url.or_else(|| url::Url::parse(&format!("http://{text}")).ok().filter(|_| !is_mailbox));
    match (parse_ip(text), url.as_ref().map(|url| (url.host(), url.path()))) {
        (Some(address), _) => Link::Ip(address),
        (_, Some((Some(url::Host::Domain(name)), _))) => Link::Host(canonical_domain(name).into()),
        (_, Some((Some(url::Host::Ipv4(address)), _))) => Link::Ip(address.into()),
        (_, Some((Some(url::Host::Ipv6(address)), _))) => {
            Link::Ip(IpAddr::from(address).to_canonical())
        }
        (_, Some((None, address))) => Link::Mailto(address.into()),
        (_, None) => Link::Mailto(text.into()),
    }
}

impl Value<'_> {
    /// The value as an IP address, also if it is a host name that spells one.
    pub fn ip(&self) -> Option<IpAddr> {
        match self {
            Self::Ip(address) => Some(*address),
            Self::Host(name) => parse_ip(name),
            _ => None,
        }
    }

    /// The text as it arrived, for logs and replies.
    pub fn received(&self) -> Cow<'_, str> {
        match self {
            Self::Address(address) => address.received().into(),
            Self::Domain(name) => format!("@{name}").into(),
            Self::Hash(digest) => digest.to_string().into(),
            Self::Host(name) => (**name).into(),
            Self::Ip(address) => address.to_string().into(),
            Self::Text(text) if text.len() <= MAX_SHOWN_BYTES => lossy(text),
            Self::Text(text) => {
                let start = lossy(&text[..MAX_SHOWN_BYTES]);
                format!("{}…", start.trim_end_matches(char::REPLACEMENT_CHARACTER)).into()
            }
        }
    }

    /// The text as entries are compared with it.
    pub fn canonical(&self) -> Cow<'_, str> {
        match self {
            Self::Address(address) => address.key().into_text(),
            Self::Host(name) => fold_case(name),
            _ => self.received(),
        }
    }
}
