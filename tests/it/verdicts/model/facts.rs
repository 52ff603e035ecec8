//! The facts of a mail. It reads only the plain spellings that the fixtures and generators use.

use std::net::IpAddr;

use super::entry::Field;
use crate::verdicts::case::Mail;

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    /// With the header that holds it, and whether it stood inside an SRS address.
    Sender {
        header: Option<String>,
        is_unwrapped: bool,
    },
    ClientAddress,
    ClientName,
    UnconfirmedName,
    Helo,
    Name,
    Subject,
    Header,
    Link,
}

#[derive(Clone, Debug)]
pub struct Fact {
    pub kind: Kind,
    /// In lower case.
    pub text: String,
}

/// The display name and the address of each mailbox in a header.
pub fn mailboxes(value: &str) -> impl Iterator<Item = (&str, &str)> {
    value.split(", ").map(|mailbox| match mailbox.split_once(" <") {
        Some((name, address)) => (name.trim_matches('"'), address.trim_end_matches('>')),
        None => ("", mailbox),
    })
}

/// `SRS0=hash=time=domain=user@forwarder`
fn inside_srs(address: &str) -> Option<String> {
    let parts: Vec<_> = address.strip_prefix("SRS0=")?.split(['=', '@']).collect();
    Some(format!("{}@{}", parts[3], parts[2]))
}

pub fn facts(mail: &Mail, is_behind_relay: bool) -> Vec<Fact> {
    let mut all = Vec::new();
    let mut add = |kind, text: &str| all.push(Fact { kind, text: text.to_lowercase() });
    let in_headers = mail.header_fields().flat_map(|(header, value)| {
        mailboxes(value).filter(|it| it.1.contains('@')).map(move |it| (Some(header), it.1))
    });
    for (header, address) in mail.sender.iter().map(|it| (None, &**it)).chain(in_headers) {
        let kind = |is_unwrapped| Kind::Sender { header: header.map(Into::into), is_unwrapped };
        add(kind(false), address);
        inside_srs(address).inspect(|inner| add(kind(true), inner));
    }
    if !is_behind_relay {
        if let Some(client) = &mail.client {
            add(Kind::ClientAddress, &client.parse::<IpAddr>().unwrap().to_canonical().to_string());
            add(Kind::ClientName, mail.host.as_deref().unwrap_or("unknown"));
        }
        mail.reverse.iter().for_each(|name| add(Kind::UnconfirmedName, name));
        mail.helo.iter().for_each(|name| add(Kind::Helo, name));
    }
    for (header, value) in mail.header_fields() {
        add(Kind::Header, &format!("{header}: {value}"));
        match header {
            "From" => {
                mailboxes(value).filter(|it| !it.0.is_empty()).for_each(|it| add(Kind::Name, it.0))
            }
            "Subject" => add(Kind::Subject, value),
            _ => {}
        }
    }
    for word in mail.body.split_whitespace() {
        let host = word.strip_prefix("http://").and_then(|rest| rest.split('/').next());
        host.or(word.strip_prefix("mailto:")).inspect(|link| add(Kind::Link, link));
    }
    all
}

impl Fact {
    pub fn field(&self) -> Field {
        match self.kind {
            Kind::Sender { .. } => Field::Sender,
            Kind::ClientAddress | Kind::ClientName | Kind::UnconfirmedName => Field::Client,
            Kind::Helo => Field::Helo,
            Kind::Name => Field::Name,
            Kind::Subject => Field::Subject,
            Kind::Header => Field::Header,
            Kind::Link => Field::Link,
        }
    }

    pub fn ip_address(&self) -> Option<IpAddr> {
        let bare = self.text.trim_matches(['[', ']']).trim_start_matches("ipv6:");
        bare.parse().ok()
    }

    /// A host name, or what follows the `@`.
    pub fn domain(&self) -> &str {
        self.text.rsplit('@').next().unwrap()
    }

    /// As it is, and without its tag if it is an address.
    pub fn spellings(&self) -> [String; 2] {
        let is_address = matches!(self.field(), Field::Sender | Field::Link);
        [self.text.clone(), if is_address { untagged(&self.text) } else { self.text.clone() }]
    }
}

pub fn untagged(address: &str) -> String {
    match (address.split_once('+'), address.split_once('@')) {
        (Some((user, _)), Some((_, domain))) => format!("{user}@{domain}"),
        _ => address.into(),
    }
}
