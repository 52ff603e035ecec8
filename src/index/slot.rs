//! Where a record is filed.

use xxhash_rust::xxh3::xxh3_64;

use super::record::{Record, is_sha1_copy};
use crate::address::{Fingerprint, HashKind, Key, KeyKind};
use crate::entry::{Conditions, Entry, Field, Network, Target};

/// Times a field's number, it moves that field's keys to slots of their own.
const FIELD_SALT: u64 = 0xbf58_476d_1ce4_e5b9;

/// The fingerprints of a recipient, a client network and a HELO name, as far as they are named.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ScopeKey(pub(super) [Option<Fingerprint>; 3]);

impl ScopeKey {
    pub const NONE: Self = Self([None; 3]);

    #[inline]
    pub fn of(conditions: &Conditions) -> Self {
        Self([
            conditions.recipient.as_ref().map(Key::fingerprint),
            conditions.client.map(|block| network_fingerprint(block.into())),
            conditions.helo.as_ref().map(Key::fingerprint),
        ])
    }

    /// That of `client=` alone.
    #[inline]
    pub fn of_client(block: Network) -> Self {
        Self([None, Some(network_fingerprint(block)), None])
    }

    fn is_empty(&self) -> bool {
        self.0.iter().all(Option::is_none)
    }
}

#[inline]
pub fn network_fingerprint(block: Network) -> Fingerprint {
    const IPV4_MAPPED: u128 = 0xffff << 32;
    let start = block.ends().0 | if block.is_ipv4() { IPV4_MAPPED } else { 0 };
    let mut bytes = [block.prefix_len(); 17];
    bytes[1..].copy_from_slice(&start.to_be_bytes());
    Fingerprint(xxh3_64(&bytes))
}

/// The slot under which an encoded record is filed. It costs a hash.
pub fn slot_of_row(encoded: &[u8]) -> Option<u64> {
    let of = if is_sha1_copy(encoded) { Lookup::of_sha1_copy } else { Lookup::of };
    Some(of(&Record::decode(encoded)?.entry)?.slot.0)
}

/// A value of some field within a scope, and the slot of the two together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lookup {
    pub slot: Fingerprint,
    /// Differs from field to field for one key.
    pub value: Fingerprint,
    scope: ScopeKey,
}

impl Lookup {
    /// Stands for the sender in `*` entries.
    pub const ANYONE: Fingerprint = Fingerprint(0x9e37_79b9_7f4a_7c15);
    /// Stands for the value in a recipient's patterns, so that one read fetches them all.
    pub const PATTERNS: Fingerprint = Fingerprint(0x6a09_e667_f3bc_c908);
    /// Value, recipient, client and HELO name.
    pub const ATTRIBUTES: usize = 4;

    #[inline]
    pub fn new(field: Field, key: Fingerprint, scope: ScopeKey) -> Self {
        let value = Fingerprint(key.0 ^ (field as u64).wrapping_mul(FIELD_SALT));
        let mut lookup = Self { slot: value, value, scope };
        if let Some(attributes) = lookup.attributes() {
            let words =
                attributes.map(|one| one.map_or(0, |fingerprint| fingerprint.0).to_le_bytes());
            lookup.slot = Fingerprint(xxh3_64(words.as_flattened()));
        }
        lookup
    }

    /// Nothing for a pattern without a recipient, which is tried on every value.
    #[inline]
    pub fn of(entry: &Entry) -> Option<Self> {
        Some(Self::new(entry.field, Self::key_of(entry)?, ScopeKey::of(&entry.conditions)))
    }

    /// The [`Self::value`] of an entry, if it has conditions.
    pub fn value_with_conditions(entry: &Entry) -> Option<Fingerprint> {
        let key = (!entry.conditions.is_empty()).then(|| Self::key_of(entry))??;
        Some(Self::new(entry.field, key, ScopeKey::NONE).value)
    }

    #[inline]
    fn key_of(entry: &Entry) -> Option<Fingerprint> {
        Some(match &entry.target {
            Target::Key(key, _) => key.fingerprint(),
            Target::Hash(digest, _) => digest.fingerprint(),
            Target::Network(network) => network_fingerprint(network.supernet()),
            Target::Anyone => Self::ANYONE,
            Target::Pattern(_) if entry.conditions.recipient.is_some() => Self::PATTERNS,
            Target::Pattern(_) => return None,
        })
    }

    /// Where a sender's mailbox without conditions is filed a second time, for hashed DNS queries.
    pub fn of_sha1_copy(entry: &Entry) -> Option<Self> {
        let Entry { field: Field::Sender, target: Target::Key(key, _), conditions, .. } = entry
        else {
            return None;
        };
        (key.kind() == KeyKind::Mailbox && conditions.is_empty()).then(|| {
            Self::new(Field::Sender, key.digest(HashKind::Sha1).fingerprint(), ScopeKey::NONE)
        })
    }

    /// What the attribute filters hold; nothing if there are no conditions.
    #[inline]
    pub(super) fn attributes(&self) -> Option<[Option<Fingerprint>; Self::ATTRIBUTES]> {
        let [recipient, client, helo] = self.scope.0;
        (!self.scope.is_empty()).then_some([Some(self.value), recipient, client, helo])
    }
}
