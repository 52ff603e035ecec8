//! What the titles of CSV columns and the names of JSON fields mean, and the words in their cells.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

use crate::entry::Field::{self, Client, Helo, Link, Sender, Subject};
use crate::entry::{Effect, FieldSet};

const MAX_TITLE_LETTERS: usize = 24;

/// The `columns` setting: which column has which role. Each is named by its title, or by its number
/// from 1.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Columns {
    pub sender: Option<String>,
    pub recipient: Option<String>,
    pub client: Option<String>,
    pub helo: Option<String>,
    pub action: Option<String>,
    pub enabled: Option<String>,
}

impl Columns {
    pub fn is_empty(&self) -> bool {
        self.named().next().is_none()
    }

    /// The columns that are named, each with its meaning.
    pub(super) fn named(&self) -> impl Iterator<Item = (&str, Meaning)> {
        let all = [
            (&self.sender, Meaning::Entry(Confidence::Named, ANY)),
            (&self.recipient, Meaning::Recipient),
            (&self.client, Meaning::Condition(CLIENT)),
            (&self.helo, Meaning::Condition(HELO)),
            (&self.action, Meaning::Action),
            (&self.enabled, Meaning::Enabled),
        ];
        all.into_iter().filter_map(|(name, meaning)| Some((name.as_deref()?, meaning)))
    }
}

/// Parses `sender=value,recipient=object`.
impl FromStr for Columns {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let pairs = text.split(',').map(|pair| pair.split_once('='));
        let pairs = pairs.map(|pair| pair.map(|(role, name)| (role.trim(), name.trim())));
        let pairs = pairs.collect::<Option<_>>().ok_or("write sender=TITLE,recipient=TITLE")?;
        serde_json::from_value(pairs).map_err(|error| error.to_string())
    }
}

/// The fields that a kind of value can be in, with the usual one first.
pub type ValueKind = &'static [Field];
/// The kind of a value that may be in any field.
pub const ANY: ValueKind = &[];
const CLIENT: ValueKind = &[Client];
const HELO: ValueKind = &[Helo];
const IP: ValueKind = &[Client, Link];
const URL: ValueKind = &[Link, Sender];

/// The fields in which a kind of value is read, given the fields that the list has `named`. `None`
/// if those exclude it.
#[inline]
pub fn fields_of(kind: ValueKind, named: FieldSet) -> Option<FieldSet> {
    match kind.first() {
        None => Some(named),
        // Never assume a subject: an entry matches any part of one, which is too wide.
        Some(&usual) if named.is_empty() => (usual != Subject).then_some(FieldSet::of(usual)),
        Some(_) => {
            let both: FieldSet = kind.iter().copied().filter(|&it| named.contains(it)).collect();
            (!both.is_empty()).then_some(both)
        }
    }
}

/// What the cells of a column say about their row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    /// The entry itself.
    Entry(Confidence, ValueKind),
    Recipient,
    /// A user, who may be the row's recipient or the sender's own user name.
    User,
    /// A `client=` or `helo=` condition.
    Condition(ValueKind),
    /// An action and its text, as they stand in a line.
    Action,
    /// Says whether the row allows or blocks, or what its value is.
    Type,
    /// A status, which counts only if it is a word such as "allowed" or "blocked".
    Status,
    /// Says whether the row is in use.
    Enabled,
    /// The time at which the row goes out of use.
    Expiry,
    /// Mastodon's `severity`, where `noop` means that the domain is not blocked.
    Severity,
    /// MISP's `to_ids`, which says whether the row is meant for blocking.
    ForBlocking,
    /// A remark, which is ignored even if it holds addresses.
    Remark,
    Unknown,
}

/// How surely a title names the entries. Of several columns, the surest is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Confidence {
    /// A title such as "ip", whose cells often only describe the sender beside them.
    Detail,
    /// A title such as "value".
    Vague,
    /// A title such as "email".
    Likely,
    /// A title such as "sender".
    Certain,
    /// The `columns` or `field` setting names the column.
    Named,
}

/// The meaning of a column title or a JSON field's name.
pub fn meaning(title: &str) -> Meaning {
    let mut letters = [0; MAX_TITLE_LETTERS];
    // `sender,email` is two titles.
    let word = normalize(title, &mut letters).filter(|_| !title.contains([',', ';', '\t', '|']));
    let Some(word) = word else { return Meaning::Unknown };
    let known = |word| {
        Some(match word {
            "sender" | "senderaddress" | "senderemail" | "senderemailaddress" | "from"
            | "fromaddress" | "fromemail" | "mailfrom" | "envelopefrom" | "envelopesender"
            | "blockedsender" | "entry" | "entries" => Meaning::Entry(Confidence::Certain, ANY),
            "email" | "emailaddress" | "emailadresse" | "mail" | "address" | "domain"
            | "domainname" | "senderdomain" | "emailordomain" | "pattern" => {
                Meaning::Entry(Confidence::Likely, ANY)
            }
            "value" | "host" | "hostname" | "indicator" | "ioc" | "hash" | "sha1" | "sha256"
            | "fingerprint" => Meaning::Entry(Confidence::Vague, ANY),
            "ip" | "ipaddress" | "ipaddr" | "ipv4" | "ipv6" | "cidr" | "network" | "subnet"
            | "netblock" | "iprange" | "srcip" | "sourceip" | "senderip" => {
                Meaning::Entry(Confidence::Detail, IP)
            }
            "url" | "link" => Meaning::Entry(Confidence::Detail, URL),
            "recipient" | "recipientaddress" | "recipientemail" | "rcpt" | "rcptto"
            | "receiver" | "to" => Meaning::Recipient,
            "user" | "username" | "localpart" | "mailbox" | "owner" | "account" | "customer"
            | "tenant" | "userid" | "mailboxid" | "recipientid" | "domainid" | "rid" => {
                Meaning::User
            }
            "client" | "clientip" | "clientaddress" => Meaning::Condition(CLIENT),
            "helo" | "heloname" | "ehlo" => Meaning::Condition(HELO),
            "action" | "access" => Meaning::Action,
            "type" | "kind" | "list" | "listtype" | "policy" | "verdict" | "option"
            | "preference" | "indicatortype" | "ioctype" => Meaning::Type,
            "status" => Meaning::Status,
            "enabled" | "isenabled" | "enable" => Meaning::Enabled,
            "expire" | "expiry" | "expiration" | "expiresat" | "expireat" | "expiredat"
            | "expireson" | "expiredate" | "expiretime" | "expirydate" | "expirytime"
            | "expirationdate" | "expirationtime" | "expirationdatetime" | "validuntil"
            | "validto" | "until" | "blockeduntil" | "banneduntil" | "notafter" => Meaning::Expiry,
            "severity" => Meaning::Severity,
            "name" | "subject" | "source" | "reference" | "reporter" | "author" | "tag"
            | "state" | "mx" | "isp" | "registrar" => Meaning::Remark,
            _ => return None,
        })
    };
    let is_remark = ["by", "note", "comment", "remark", "reason", "description"]
        .iter()
        .any(|ending| word.trim_end_matches('s').ends_with(ending));
    let singulars = [Some(word), word.strip_suffix('s'), word.strip_suffix("es")];
    let other = if is_remark { Meaning::Remark } else { Meaning::Unknown };
    singulars.into_iter().flatten().find_map(known).unwrap_or(other)
}

pub fn is_sender_title(title: &str) -> bool {
    matches!(meaning(title), Meaning::Entry(..))
}

/// Whether two titles are the same, apart from case, blanks and punctuation.
pub fn is_same_title(one: &str, other: &str) -> bool {
    fn letters(title: &str) -> impl Iterator<Item = char> {
        title.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase)
    }
    !one.is_empty() && letters(one).eq(letters(other))
}

/// What a cell in a type column says.
pub enum Type {
    /// The row allows or blocks.
    Effect(Effect<'static>),
    /// The row's value is of this kind.
    Value(ValueKind),
    /// The value is nothing that a mail is checked for, such as a file's hash.
    NotInMail,
}

/// Reads a cell of a type column. `None` for an unknown word.
pub fn type_of(cell: &str) -> Option<Type> {
    const NOT_IN_MAIL: &str =
        "file md5 sha1 sha2 sha5 registry mutex commandline urlpath recipient metadata description";
    let mut letters = [0; MAX_TITLE_LETTERS];
    Some(Type::Value(match normalize(cell, &mut letters)? {
        "email" | "emailaddress" | "address" | "mail" => &[Sender, Link],
        "sender" | "from" | "emailsrc" | "emailreplyto" => &[Sender],
        "domain" | "domainname" | "subdomain" | "host" | "hostname" | "fqdn" | "domainip"
        | "hostnameport" | "domainport" => &[Sender, Link, Client, Helo],
        "ip" | "ipaddress" | "ipv4" | "ipv6" | "ipv4address" | "ipv6address" | "cidr"
        | "network" | "ipport" => IP,
        "client" | "ipsrc" | "ipsrcport" => CLIENT,
        "ipdst" | "ipdstport" => &[Link, Client],
        "helo" => HELO,
        "url" => URL,
        "subject" | "emailsubject" => &[Subject],
        // How the value is written, or why it is listed.
        "" | "exact" | "wildcard" | "pattern" | "spam" | "spammer" | "phishing" | "scam"
        | "fraud" | "malware" | "abuse" | "disposable" => ANY,
        word if NOT_IN_MAIL.split(' ').any(|start| word.starts_with(start)) => {
            return Some(Type::NotInMail);
        }
        _ => return allow_or_block(cell).map(Type::Effect),
    }))
}

/// The effect that a word such as "denied", "W" or "whitelist_domains" names.
pub fn allow_or_block(word: &str) -> Option<Effect<'static>> {
    const ENDINGS: [&str; 7] = ["senders", "domains", "emails", "addresses", "ips", "from", ""];
    let mut letters = [0; MAX_TITLE_LETTERS];
    let letters = normalize(word, &mut letters)?;
    match ENDINGS.iter().find_map(|ending| letters.strip_suffix(ending))? {
        "allow" | "allowed" | "allowlist" | "w" | "wl" | "white" | "whitelist" | "whitelisted"
        | "welcomelist" | "accept" | "permit" | "safe" | "safelist" | "trusted" => {
            Some(Effect::Allow)
        }
        "block" | "blocked" | "blocklist" | "b" | "bl" | "black" | "blacklist" | "blacklisted"
        | "deny" | "denied" | "denylist" | "banned" => Some(Effect::Block),
        _ => None,
    }
}

/// Whether a cell says "no", as databases and spreadsheets write it.
pub fn says_no(cell: &str) -> bool {
    const WORDS: [&str; 9] =
        ["false", "f", "no", "n", "off", "disabled", "falsch", "faux", "falso"];
    WORDS.iter().any(|word| word.eq_ignore_ascii_case(cell))
        || cell.starts_with('0') && cell.replace(',', ".").parse() == Ok(0.0)
}

/// Normalises a title into `letters`: its letters and digits in lower case, so that `E-mail
/// address` equals `email_address`. `None` for a text that could be a sender, or is in another
/// script.
fn normalize<'a>(title: &str, letters: &'a mut [u8]) -> Option<&'a str> {
    let mut length = 0;
    let wide = (!title.is_ascii()).then(|| title.nfkc().collect::<String>());
    for c in wide.as_deref().unwrap_or(title).trim_end_matches('.').chars() {
        if c.is_ascii_alphanumeric() {
            *letters.get_mut(length)? = c.to_ascii_lowercase() as u8;
            length += 1;
        } else if matches!(c, '@' | '.') || c.is_alphabetic() {
            return None;
        }
    }
    str::from_utf8(&letters[..length]).ok()
}
