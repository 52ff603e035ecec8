//! The kinds of entry that a table holds, so that needless probes and mail events are skipped.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;

use serde::{Deserialize, Serialize};

use crate::action::Action;
use crate::address::{HashKind, Key, KeyKind};
use crate::entry::{Conditions, Effect, Entry, Field, Network, Target, Verified, ZoneSetting};

/// A bit set of the forms that a target can have, such as mailbox, network or pattern.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Form(u32);

impl Form {
    pub const MAILBOX: Self = Self(1);
    pub const LOCAL_PART: Self = Self(1 << 1);
    pub const NULL: Self = Self(1 << 2);
    pub const ANYONE: Self = Self(1 << 3);
    pub const RECIPIENT_PATTERN: Self = Self(1 << 4);
    pub const SHA1_HASH: Self = Self(1 << 5);
    /// Fingerprints and whole SHA-256 hashes.
    pub const SHA256_HASH: Self = Self(1 << 6);
    pub const NETWORK: Self = Self(1 << 7);
    /// A network that is no CIDR block.
    pub const RANGE: Self = Self(1 << 8);
    /// A pattern without a recipient. Indexes of format 1 may lack this bit.
    const PATTERN: Self = Self(1 << 9);
    /// Domains: one bit for each number of labels, and the last bit for sixteen or more.
    pub const DOMAIN: Self = Self(0xffff << 16);
    pub const ALL: Self = Self(u32::MAX);
    pub const HASHES: Self = Self::SHA1_HASH.with(Self::SHA256_HASH);
    pub const KEYS: Self = Self::MAILBOX.with(Self::LOCAL_PART).with(Self::NULL).with(Self::DOMAIN);

    #[inline]
    pub fn of(key: &Key) -> Self {
        match key.kind() {
            KeyKind::Mailbox => Self::MAILBOX,
            KeyKind::LocalPart => Self::LOCAL_PART,
            KeyKind::Null => Self::NULL,
            KeyKind::Domain => Self(1 << (15 + key.labels().min(16))),
        }
    }

    #[inline]
    fn of_entry(entry: &Entry) -> Self {
        match &entry.target {
            Target::Key(key, _) => Self::of(key),
            Target::Hash(digest, _) if digest.kind() == HashKind::Sha1 => Self::SHA1_HASH,
            Target::Hash(..) => Self::SHA256_HASH,
            Target::Pattern(_) if entry.conditions.recipient.is_some() => Self::RECIPIENT_PATTERN,
            Target::Pattern(_) => Self::PATTERN,
            Target::Network(network) if network.is_cidr() => Self::NETWORK,
            Target::Network(_) => Self::NETWORK.with(Self::RANGE),
            Target::Anyone => Self::ANYONE,
        }
    }

    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Whether the two sets have a form in common.
    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

/// What a `recipient=` condition names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RecipientKind {
    Domain,
    Mailbox,
}

/// The length of a network's prefix, and its address family.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PrefixLength {
    V4(u8),
    V6(u8),
}

impl PrefixLength {
    #[inline]
    pub fn of(network: Network) -> Self {
        let bits = network.prefix_len();
        if network.is_ipv4() { Self::V4(bits) } else { Self::V6(bits) }
    }

    #[inline]
    pub fn bits(self) -> u8 {
        let (Self::V4(bits) | Self::V6(bits)) = self;
        bits
    }

    /// The CIDR block of this length that holds the address. `None` for an address of the other
    /// family.
    #[inline]
    pub fn block_of(self, address: Network) -> Option<Network> {
        match (address.is_ipv4(), self) {
            (true, Self::V4(length)) | (false, Self::V6(length)) => Some(address.block(length)),
            _ => None,
        }
    }
}

/// A set of prefix lengths. It is a bit set, because every network look-up reads it: 33 bits for
/// IPv4, then 129 for IPv6.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "BTreeSet<PrefixLength>", into = "BTreeSet<PrefixLength>")]
pub struct PrefixSet([u64; 3]);

impl PrefixSet {
    const FIRST_IPV6: u8 = 33;

    /// The index of the word that holds a length's bit, and its mask.
    #[inline]
    fn place(length: PrefixLength) -> (usize, u64) {
        let bit = match length {
            PrefixLength::V4(length) => length.min(32),
            PrefixLength::V6(length) => Self::FIRST_IPV6 + length.min(128),
        };
        (usize::from(bit / 64), 1 << (bit % 64))
    }

    fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    #[inline]
    fn insert(&mut self, length: PrefixLength) {
        let (word, mask) = Self::place(length);
        self.0[word] |= mask;
    }

    #[inline]
    pub fn contains(&self, length: PrefixLength) -> bool {
        let (word, mask) = Self::place(length);
        self.0[word] & mask != 0
    }

    #[inline]
    pub fn longest_first(mut self) -> impl Iterator<Item = PrefixLength> {
        std::iter::from_fn(move || {
            let word = self.0.iter().rposition(|&bits| bits != 0)?;
            let highest = self.0[word].ilog2();
            self.0[word] ^= 1 << highest;
            let bit = 64 * word as u8 + highest as u8;
            Some(bit.checked_sub(Self::FIRST_IPV6).map_or(PrefixLength::V4(bit), PrefixLength::V6))
        })
    }
}

impl From<BTreeSet<PrefixLength>> for PrefixSet {
    fn from(lengths: BTreeSet<PrefixLength>) -> Self {
        let mut set = Self::default();
        lengths.into_iter().for_each(|length| set.insert(length));
        set
    }
}

impl From<PrefixSet> for BTreeSet<PrefixLength> {
    fn from(set: PrefixSet) -> Self {
        set.longest_first().collect()
    }
}

/// Which conditions an entry has, without their values. A look-up makes one probe for each kind in
/// use, however many values there are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ScopeKind {
    pub recipient: Option<RecipientKind>,
    pub client: Option<PrefixLength>,
    pub helo: bool,
}

impl ScopeKind {
    pub const NONE: Self = Self { recipient: None, client: None, helo: false };

    #[inline]
    pub fn of(conditions: &Conditions) -> Self {
        Self {
            recipient: conditions.recipient.as_ref().map(|key| match key.kind() {
                KeyKind::Domain => RecipientKind::Domain,
                _ => RecipientKind::Mailbox,
            }),
            client: conditions.client.map(|block| PrefixLength::of(block.into())),
            helo: conditions.helo.is_some(),
        }
    }

    /// The field that a `*` entry with these conditions blocks.
    pub fn field_of_anyone(self) -> Field {
        match self {
            Self { client: Some(_), .. } => Field::Client,
            Self { helo: true, .. } => Field::Helo,
            _ => Field::Sender,
        }
    }
}

/// The properties of an entry that [`Contents`] records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EntryKind {
    field: Field,
    form: Form,
    prefix: Option<PrefixLength>,
    scope: ScopeKind,
    effect: EffectKind,
    verified: Option<Verified>,
    has_zone_value: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum EffectKind {
    Listed,
    Block,
    Access(Action),
    Exception,
}

impl EntryKind {
    #[inline]
    pub fn of(entry: &Entry) -> Self {
        Self {
            field: entry.field,
            form: Form::of_entry(entry),
            prefix: match &entry.target {
                Target::Network(network) => Some(PrefixLength::of(*network)),
                _ => None,
            },
            scope: ScopeKind::of(&entry.conditions),
            verified: entry.conditions.verified,
            has_zone_value: entry.zone_value.is_some(),
            effect: match entry.effect {
                Effect::Listed => EffectKind::Listed,
                Effect::Block => EffectKind::Block,
                Effect::Access(action, _) => EffectKind::Access(action),
                Effect::Allow | Effect::Stop => EffectKind::Exception,
            },
        }
    }
}

/// The kinds of entry that a table has for one field. It may name kinds that the table lacks, but
/// omits none that the table has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FieldContents {
    pub forms: Form,
    /// The prefix lengths under which networks are stored; for a range, that of its supernet.
    #[serde(default, skip_serializing_if = "PrefixSet::is_empty")]
    pub prefixes: PrefixSet,
    /// The combinations of conditions in use.
    #[serde(rename = "shapes")]
    pub scopes: BTreeSet<ScopeKind>,
    /// Whether some entry takes its effect from the kind of its list.
    pub has_listed: bool,
    /// Whether some entry blocks with its list's action, even in an allow list.
    pub has_block: bool,
    /// Whether some entry that counts for `has_listed` or `has_block` has a `recipient=` condition.
    pub has_listed_for_recipient: bool,
    /// The actions that entries name themselves.
    pub actions: BTreeSet<Action>,
    /// The `verified=` conditions in use.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub verified: BTreeSet<Verified>,
    /// Whether some entry has the A or TXT value of an rbldnsd zone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_zone_values: bool,
}

impl FieldContents {
    pub fn is_empty(&self) -> bool {
        self.forms == Form::default()
    }

    /// The forms of key that are worth looking up. A hashed entry may stand for a key of any form.
    #[inline]
    pub fn key_forms(&self) -> Form {
        if self.forms.meets(Form::HASHES) { Form::KEYS } else { self.forms }
    }

    pub fn has_more_than_networks(&self) -> bool {
        self.forms.0 & !Form::NETWORK.with(Form::RANGE).0 != 0
    }

    pub fn names_recipients(&self) -> bool {
        self.scopes.iter().any(|scope| scope.recipient.is_some())
    }

    pub fn merge(&mut self, other: &Self) {
        self.forms = self.forms.with(other.forms);
        other.prefixes.longest_first().for_each(|length| self.prefixes.insert(length));
        self.scopes.extend(&other.scopes);
        self.has_listed |= other.has_listed;
        self.has_block |= other.has_block;
        self.has_listed_for_recipient |= other.has_listed_for_recipient;
        self.actions.extend(&other.actions);
        self.verified.extend(&other.verified);
        self.has_zone_values |= other.has_zone_values;
    }
}

/// The kinds of entry in a table. Index it with a [`Field`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct Contents {
    fields: [FieldContents; Field::ALL.len()],
    /// The directives and default values of rbldnsd files, by source and line.
    pub zone_settings: BTreeMap<(u32, u64), ZoneSetting>,
}

impl Contents {
    #[inline]
    pub fn add(&mut self, kind: EntryKind) {
        let EntryKind { field, form, prefix, scope, effect, verified, has_zone_value } = kind;
        let own = &mut self.fields[field as usize];
        own.has_zone_values |= has_zone_value;
        own.forms = own.forms.with(form);
        if let Some(prefix) = prefix {
            own.prefixes.insert(prefix);
        }
        if let Some(verified) = verified {
            own.verified.insert(verified);
        }
        if scope != ScopeKind::NONE {
            own.scopes.insert(scope);
        }
        match effect {
            EffectKind::Listed => own.has_listed = true,
            EffectKind::Block => own.has_block = true,
            EffectKind::Access(action) => _ = own.actions.insert(action),
            EffectKind::Exception => {}
        }
        own.has_listed_for_recipient |=
            scope.recipient.is_some() && matches!(effect, EffectKind::Listed | EffectKind::Block);
    }

    pub fn merge(&mut self, other: &Self) {
        self.fields.iter_mut().zip(&other.fields).for_each(|(own, other)| own.merge(other));
        self.zone_settings.extend(other.zone_settings.clone());
    }

    /// The oldest index format that can hold these contents.
    pub fn format_version(&self) -> u32 {
        if !self.zone_settings.is_empty() || self.fields.iter().any(|it| it.has_zone_values) {
            3
        } else if self.other_fields().next().is_some() || !self[Field::Sender].verified.is_empty() {
            2
        } else {
            1
        }
    }

    /// The fields other than the sender that have entries.
    pub fn other_fields(&self) -> impl Iterator<Item = Field> {
        Field::ALL.into_iter().filter(|&field| field != Field::Sender && !self[field].is_empty())
    }
}

impl Index<Field> for Contents {
    type Output = FieldContents;

    #[inline]
    fn index(&self, field: Field) -> &FieldContents {
        &self.fields[field as usize]
    }
}

/// [`Contents`] as JSON. Format 1 knows only senders, so their keys stand at the top level.
#[derive(Serialize, Deserialize)]
struct Stored {
    #[serde(flatten)]
    sender: FieldContents,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    fields: BTreeMap<Field, FieldContents>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    zone_settings: Vec<((u32, u64), ZoneSetting)>,
}

impl From<Stored> for Contents {
    fn from(Stored { sender, mut fields, zone_settings }: Stored) -> Self {
        fields.insert(Field::Sender, sender);
        let fields = Field::ALL.map(|field| fields.remove(&field).unwrap_or_default());
        Self { fields, zone_settings: zone_settings.into_iter().collect() }
    }
}

impl From<Contents> for Stored {
    fn from(contents: Contents) -> Self {
        let fields = contents.other_fields().map(|field| (field, contents[field].clone()));
        Self {
            fields: fields.collect(),
            sender: contents[Field::Sender].clone(),
            zone_settings: contents.zone_settings.into_iter().collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefix_lengths_come_longest_first_and_are_stored_shortest_first() {
        use PrefixLength::{V4, V6};
        let lengths = [V6(128), V6(95), V6(31), V6(30), V6(0), V4(32), V4(0)];
        let set = PrefixSet::from(BTreeSet::from(lengths));
        assert!(set.longest_first().eq(lengths));
        assert!(set.contains(V4(32)) && !set.contains(V6(32)) && !set.contains(V4(31)));
        assert!(
            serde_json::to_string(&set).unwrap().starts_with(r#"[{"v4":0},{"v4":32},{"v6":0}"#)
        );
    }
}
