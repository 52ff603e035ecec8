//! The one interface through which entries are looked up, and the slots that it is asked for.

use std::collections::HashSet;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::Contents;
use super::record::{Record, is_sha1_copy};
use crate::address::{Fingerprint, HashKind, Key, KeyKind};
use crate::entry::{Conditions, Entry, Field, Network, Target};
use crate::wait::{Wait, WouldBlock};

/// Why a table could not answer.
#[derive(Debug)]
pub enum FetchError {
    /// The answer needs the disk and the caller passed [`Wait::Never`]. Ask again on a thread that
    /// may wait.
    WouldBlock(WouldBlock),
    Failed(String),
}

/// An immutable set of records. [`Lookup::of`] gives the slot of each.
pub trait Table: Send + Sync {
    fn contents(&self) -> &Contents;

    /// Whether the table stands in for an allow list that has not loaded yet. Blocks are then
    /// deferred.
    fn is_awaited(&self) -> bool {
        false
    }

    /// Asks the filters. False means that the slot is certainly empty.
    fn may_hold(&self, lookup: &Lookup) -> bool;

    /// Asks the filters about up to 32 keys without conditions, so that their waits for memory
    /// overlap. Returns a bit for each key whose slot may hold something.
    fn may_hold_each(&self, field: Field, keys: &[Fingerprint]) -> u32 {
        let lookups = keys.iter().map(|&key| Lookup::new(field, key, ScopeKey::NONE));
        lookups.clone().for_each(|lookup| self.prefetch(&lookup));
        lookups.rev().fold(0, |bits, lookup| bits << 1 | u32::from(self.may_hold(&lookup)))
    }

    /// Asks the attribute filters. False means that no record with a slot has these conditions.
    fn may_hold_scope(&self, _scope: &ScopeKey) -> bool {
        true
    }

    /// Whether some entry has exactly this `recipient=`. Only mailboxes for which
    /// [`Key::has_other_delimiter`] holds are recorded.
    fn names_recipient(&self, _mailbox: &Key, _wait: Wait) -> Result<bool, FetchError> {
        Ok(false)
    }

    /// Starts to fetch the memory that [`Self::may_hold`] will read.
    fn prefetch(&self, _lookup: &Lookup) {}

    /// Starts to read from the disk what [`Self::fetch`] will need.
    fn read_ahead(&self, _slot: Fingerprint) {}

    /// Visits every record of the slot. Records of other slots may be among them.
    fn fetch(
        &self,
        slot: Fingerprint,
        wait: Wait,
        visit: &mut dyn FnMut(Record),
    ) -> Result<(), FetchError>;

    /// The records that have no slot: patterns without a recipient.
    fn patterns(&self) -> &[Record<'static>];

    /// The file name that a [`Record::source`] number stands for.
    fn source_name(&self, source: u32) -> Arc<str>;

    /// Whether the records of this source outrank as those of a final list do.
    fn is_final(&self, _source: u32) -> bool {
        false
    }

    /// Finds the records that have conditions and one of these [`Lookup::value`]s. `None` if there
    /// may be some, but the table is too large to search quickly.
    fn entries_with_conditions(
        &self,
        _values: &HashSet<Fingerprint>,
    ) -> Option<Vec<(Fingerprint, Record<'static>)>> {
        Some(Vec::new())
    }

    /// Every slot in use, if the table is small enough to stand behind a shared filter.
    fn slots(&self) -> Option<Vec<u64>> {
        None
    }
}

/// Multiplied by a field's number and mixed into its keys, so that each field has its own slots.
const FIELD_SALT: u64 = 0xbf58_476d_1ce4_e5b9;

/// The values of an entry's conditions: the fingerprints of its recipient, client network and HELO
/// name, as far as it names them.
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

    /// The key of a `client=` condition with no other.
    #[inline]
    pub fn of_client(block: Network) -> Self {
        Self([None, Some(network_fingerprint(block)), None])
    }

    fn is_empty(&self) -> bool {
        self.0.iter().all(Option::is_none)
    }
}

/// The fingerprint of a CIDR block.
#[inline]
pub fn network_fingerprint(block: Network) -> Fingerprint {
    const IPV4_MAPPED: u128 = 0xffff << 32;
    let start = block.ends().0 | if block.is_ipv4() { IPV4_MAPPED } else { 0 };
    let mut bytes = [block.prefix_len(); 17];
    bytes[1..].copy_from_slice(&start.to_be_bytes());
    Fingerprint(xxh3_64(&bytes))
}

/// Computes the slot of an encoded record, at the cost of a hash.
pub fn slot_of_row(encoded: &[u8]) -> Option<u64> {
    let of = if is_sha1_copy(encoded) { Lookup::of_sha1_copy } else { Lookup::of };
    Some(of(&Record::decode(encoded)?.entry)?.slot.0)
}

/// What a table is asked for: a value of some field under some conditions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lookup {
    /// The hash of value and conditions, under which the records are stored.
    pub slot: Fingerprint,
    /// The key's fingerprint, mixed with the field.
    pub value: Fingerprint,
    scope: ScopeKey,
}

impl Lookup {
    /// Stands for the sender in `*` entries.
    pub const ANYONE: Fingerprint = Fingerprint(0x9e37_79b9_7f4a_7c15);
    /// Stands for the value in a recipient's patterns, so that one read fetches them all.
    pub const PATTERNS: Fingerprint = Fingerprint(0x6a09_e667_f3bc_c908);
    /// The number of attributes: value, recipient, client and HELO name.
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

    /// The look-up that finds an entry. `None` for a pattern without a recipient, which has no slot
    /// and is tried on every value.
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

    /// The look-up that finds an entry by its SHA-1, for hashed DNS queries. Only a sender's
    /// mailbox without conditions has such a copy.
    pub fn of_sha1_copy(entry: &Entry) -> Option<Self> {
        let Entry { field: Field::Sender, target: Target::Key(key, _), conditions, .. } = entry
        else {
            return None;
        };
        (key.kind() == KeyKind::Mailbox && conditions.is_empty()).then(|| {
            Self::new(Field::Sender, key.digest(HashKind::Sha1).fingerprint(), ScopeKey::NONE)
        })
    }

    /// The fingerprints to test in the attribute filters. `None` if there are no conditions.
    #[inline]
    pub(super) fn attributes(&self) -> Option<[Option<Fingerprint>; Self::ATTRIBUTES]> {
        let [recipient, client, helo] = self.scope.0;
        (!self.scope.is_empty()).then_some([Some(self.value), recipient, client, helo])
    }
}
