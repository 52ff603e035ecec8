//! The parts of a mail that an entry can be about.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A part of a mail that entries can match. The order of the variants is stored in indexes.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Field {
    /// The envelope sender, and the addresses in From and other headers
    #[default]
    Sender,
    /// The address and host name of the machine that sends
    Client,
    /// The name that it gives in HELO
    Helo,
    /// The display name in From
    Name,
    /// The decoded subject
    Subject,
    /// Each header line
    Header,
    /// The host or mailto address of each link
    Link,
}

/// How far an SMTP transaction must have come for a field to be known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Envelope,
    Headers,
    Body,
}

/// What the entries of a field look like. Every field takes regexes too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    /// Mailboxes, domains, `user@` and globs.
    Address,
    /// Networks, domains and globs.
    Host,
    /// Networks, domains, globs and mailboxes.
    HostOrMailbox,
    /// Text in quotes.
    Text,
    RegexOnly,
}

/// Each field's name, which is also its prefix, its word in a reply, its syntax and its stage.
const TABLE: [(&str, &str, Syntax, Stage); Field::ALL.len()] = [
    ("sender", "Sender", Syntax::Address, Stage::Envelope),
    ("client", "Client", Syntax::Host, Stage::Envelope),
    ("helo", "HELO name", Syntax::Host, Stage::Envelope),
    ("name", "Display name", Syntax::Text, Stage::Headers),
    ("subject", "Subject", Syntax::Text, Stage::Headers),
    ("header", "Header", Syntax::RegexOnly, Stage::Headers),
    ("link", "Link to", Syntax::HostOrMailbox, Stage::Body),
];

impl Field {
    pub const ALL: [Self; 7] = [
        Self::Sender,
        Self::Client,
        Self::Helo,
        Self::Name,
        Self::Subject,
        Self::Header,
        Self::Link,
    ];

    pub fn name(self) -> &'static str {
        TABLE[self as usize].0
    }

    /// The words that stand before a refused value in a reply, such as "Link to".
    pub fn title(self) -> &'static str {
        TABLE[self as usize].1
    }

    pub fn syntax(self) -> Syntax {
        TABLE[self as usize].2
    }

    pub fn stage(self) -> Stage {
        TABLE[self as usize].3
    }

    /// Splits `link:example.net` into the field and the rest. A prefix is in lower case and has no
    /// blank after its colon, unlike a pasted `Subject: Hello`.
    #[inline]
    pub fn split_prefix(text: &str) -> Option<(Self, &str)> {
        Self::ALL.into_iter().find_map(|field| {
            let rest = text.strip_prefix(field.name())?.strip_prefix(':')?;
            rest.starts_with(|c: char| !c.is_whitespace()).then_some((field, rest))
        })
    }
}

impl std::str::FromStr for Field {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = Self::ALL.into_iter().find(|field| field.name() == name);
        known.ok_or_else(|| format!("write one of {}", FieldSet::ALL))
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A set of fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "Vec<Field>", into = "Vec<Field>")]
pub struct FieldSet(u8);

impl FieldSet {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self((1 << Field::ALL.len()) - 1);

    pub const fn of(field: Field) -> Self {
        Self(1 << field as u8)
    }

    pub const fn with(self, field: Field) -> Self {
        Self(self.0 | Self::of(field).0)
    }

    #[inline]
    pub fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn insert(&mut self, field: Field) {
        self.0 |= Self::of(field).0;
    }

    #[inline]
    pub fn contains(self, field: Field) -> bool {
        self.0 & Self::of(field).0 != 0
    }

    pub fn without(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }

    pub fn is_empty(&self) -> bool {
        self.0 == 0
    }

    pub fn iter(self) -> impl Iterator<Item = Field> {
        Field::ALL.into_iter().filter(move |&field| self.contains(field))
    }
}

impl Extend<Field> for FieldSet {
    fn extend<I: IntoIterator<Item = Field>>(&mut self, fields: I) {
        fields.into_iter().for_each(|field| self.insert(field));
    }
}

impl FromIterator<Field> for FieldSet {
    fn from_iter<I: IntoIterator<Item = Field>>(fields: I) -> Self {
        let mut set = Self::NONE;
        set.extend(fields);
        set
    }
}

impl From<Vec<Field>> for FieldSet {
    fn from(fields: Vec<Field>) -> Self {
        fields.into_iter().collect()
    }
}

impl From<FieldSet> for Vec<Field> {
    fn from(set: FieldSet) -> Self {
        set.iter().collect()
    }
}

/// Prints the names with commas between them.
impl fmt::Display for FieldSet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.iter().map(Field::name).collect::<Vec<_>>().join(", "))
    }
}
