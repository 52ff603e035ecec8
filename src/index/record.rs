//! The encoding of an entry as a record, and the identities that are hashed from that encoding.

use std::net::IpAddr;

use ipnet::IpNet;
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_128;

use super::IndexError;
use super::error::Damage;
use crate::action::{Action, Reply};
use crate::address::{Digest, Key, KeyKind};
use crate::entry::{
    Conditions, DatasetKind, Effect, Entry, Field, Network, Pattern, Reach, Target, Verified,
    ZoneValue,
};

/// An entry and the place where it was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub entry: Entry<'a>,
    pub source: u32,
    pub line: u64,
}

// The position in each of these arrays is the stored number.
const KEY_KINDS: [KeyKind; 4] =
    [KeyKind::Mailbox, KeyKind::Domain, KeyKind::LocalPart, KeyKind::Null];
const REACHES: [Reach; 3] = [Reach::Both, Reach::Itself, Reach::Subdomains];
const ACTIONS: [Action; 6] =
    [Action::Log, Action::Tag, Action::Quarantine, Action::Defer, Action::Discard, Action::Reject];

// The kinds of target that are no key. Those of keys are the positions in `KEY_KINDS`.
const HASH: u8 = 4;
const GLOB: u8 = 5;
const REGEX: u8 = 6;
const ANYONE: u8 = 7;
const NETWORK: u8 = 8;
const TEXT: u8 = 9;

// The head byte.
/// The low three bits of the kind. The fourth is [`HIGH_KIND_BIT`].
const KIND_BITS: u8 = 7;
const REACH_SHIFT: u8 = 3;
/// The byte that stands before the head of a repeat. No head has this value, since it names no
/// reach.
const REPEAT: u8 = 3 << REACH_SHIFT;
const HAS_DETAILS: u8 = 1 << 5;
const IS_SHA1_COPY: u8 = 1 << 6;
const HAS_EXTENSION: u8 = 1 << 7;

// The extension byte, which `format.md` calls the field byte.
const FIELD_BITS: u8 = 7;
const HIGH_KIND_BIT: u8 = 8;
/// The bits from here on hold `verified=`, counted from 1.
const VERIFIED_SHIFT: u8 = 4;
const HAS_ZONE_VALUE: u8 = 1 << 7;

// In the first byte of a zone value, above the kind of its data set.
const HAS_DATASET: u8 = 1 << 2;
const HAS_DEFAULT: u8 = 1 << 3;
const HAS_CODE: u8 = 1 << 4;
const HAS_TEXT: u8 = 1 << 5;
/// A code is stored as its difference from this, which mostly takes one byte.
const LOOPBACK: u32 = 127 << 24;

// The details byte.
const FIRST_ACTION: u8 = 4;
const HAS_MAILBOX: u8 = 1 << 4;
const HAS_DOMAIN: u8 = 2 << 4;
const HAS_CLIENT: u8 = 1 << 6;
const HAS_HELO: u8 = 1 << 7;

fn number_of<T: PartialEq>(all: &[T], one: T) -> u8 {
    all.iter().position(|other| *other == one).expect("the array names every value") as u8
}

impl<'a> Record<'a> {
    pub fn into_owned(self) -> Record<'static> {
        Record { entry: self.entry.into_owned(), source: self.source, line: self.line }
    }

    /// Appends the record's bytes, as `format.md` describes them.
    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        let Entry { field, target, conditions, effect, zone_value } = &self.entry;
        let mut ends = SmallVec::new();
        let (kind, reach, bytes) = match target {
            Target::Key(key, reach) => {
                (number_of(&KEY_KINDS, key.kind()), *reach, key.as_str().as_bytes())
            }
            Target::Hash(digest, reach) => (HASH, *reach, digest.as_bytes()),
            Target::Pattern(Pattern::Glob(text)) => (GLOB, Reach::Both, text.as_bytes()),
            Target::Pattern(Pattern::Regex(text)) => (REGEX, Reach::Both, text.as_bytes()),
            Target::Anyone => (ANYONE, Reach::Both, &[][..]),
            Target::Network(network) => (NETWORK, Reach::Both, encode_network(network, &mut ends)),
            Target::Pattern(Pattern::Text(text)) => (TEXT, Reach::Both, text.as_bytes()),
        };
        let has_details = !conditions.is_empty() || !matches!(effect, Effect::Listed);
        let verified = conditions.verified.map_or(0, |how| 1 + number_of(&Verified::ALL, how));
        let extension = *field as u8
            | kind & HIGH_KIND_BIT
            | verified << VERIFIED_SHIFT
            | if zone_value.is_some() { HAS_ZONE_VALUE } else { 0 };
        out.push(
            kind & KIND_BITS
                | number_of(&REACHES, reach) << REACH_SHIFT
                | if has_details { HAS_DETAILS } else { 0 }
                | if extension != 0 { HAS_EXTENSION } else { 0 },
        );
        if extension != 0 {
            out.push(extension);
        }
        put_bytes(out, bytes);
        put_number(out, self.source.into());
        put_number(out, self.line);
        if has_details {
            encode_details(conditions, effect, out);
        }
        if let Some(value) = zone_value {
            encode_zone_value(value, out);
        }
    }

    /// Decodes a record, or returns `None` if the bytes are not one.
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let (head, extension, mut input) = split_head(bytes)?;
        let reach = *REACHES.get(usize::from(head >> REACH_SHIFT & 3))?;
        let field = *Field::ALL.get(usize::from(extension & FIELD_BITS))?;
        let target = match head & KIND_BITS | extension & HIGH_KIND_BIT {
            NETWORK => Target::Network(decode_network(input.bytes()?)?),
            TEXT => Target::Pattern(Pattern::Text(input.text()?.into())),
            HASH => Target::Hash(Digest::from_bytes(input.bytes()?)?, reach),
            GLOB => Target::Pattern(Pattern::Glob(input.text()?.into())),
            REGEX => Target::Pattern(Pattern::Regex(input.text()?.into())),
            ANYONE => input.bytes().map(|_| Target::Anyone)?,
            kind => Target::Key(
                Key::from_stored(*KEY_KINDS.get(usize::from(kind))?, input.text()?),
                reach,
            ),
        };
        let (source, line) = (input.number()?.try_into().ok()?, input.number()?);
        let mut entry = Entry::new(field, target);
        if head & HAS_DETAILS != 0 {
            (entry.conditions, entry.effect) = decode_details(&mut input)?;
        }
        if extension & HAS_ZONE_VALUE != 0 {
            entry.zone_value = Some(decode_zone_value(&mut input)?);
        }
        if let Some(number) = (extension >> VERIFIED_SHIFT & 7).checked_sub(1) {
            entry.conditions.verified = Some(*Verified::ALL.get(usize::from(number))?);
        }
        Some(Self { entry, source, line })
    }
}

/// Splits a record into its head byte, its extension byte (or zero) and the rest.
#[inline]
fn split_head(encoded: &[u8]) -> Option<(u8, u8, Decoder<'_>)> {
    let mut input = Decoder(&encoded[usize::from(is_repeat(encoded))..]);
    let head = input.byte()?;
    let extension = if head & HAS_EXTENSION != 0 { input.byte()? } else { 0 };
    Some((head, extension, input))
}

/// Decodes a record that was read from an index, where a failure means damage.
#[inline]
pub fn decode_stored(encoded: &[u8]) -> Result<Record<'_>, IndexError> {
    Record::decode(encoded).ok_or(IndexError::Damaged(Damage::Record))
}

/// Reads only the source number of an encoded record, which is quicker than decoding it.
#[inline]
pub fn source_of(encoded: &[u8]) -> Option<u32> {
    let (.., mut input) = split_head(encoded)?;
    input.bytes()?;
    input.number()?.try_into().ok()
}

/// Marks an encoded record as a repeat: an entry that an earlier source has too. Look-ups skip it,
/// and it takes the earlier record's place when that is removed.
pub fn mark_as_repeat(encoded: &mut Vec<u8>) {
    encoded.insert(0, REPEAT | encoded[0] & IS_SHA1_COPY);
}

#[inline]
pub fn is_repeat(encoded: &[u8]) -> bool {
    encoded.first().is_some_and(|head| head & REPEAT == REPEAT)
}

/// Marks an encoded record as the copy that is filed under its key's SHA-1.
pub fn mark_as_sha1_copy(encoded: &mut [u8]) {
    encoded[0] |= IS_SHA1_COPY;
}

pub fn is_sha1_copy(encoded: &[u8]) -> bool {
    encoded.first().is_some_and(|head| head & IS_SHA1_COPY != 0)
}

/// Encodes the first address, then the last if that differs.
#[inline]
fn encode_network<'a>(network: &Network, ends: &'a mut SmallVec<[u8; 32]>) -> &'a [u8] {
    let (first, last) = network.ends();
    for end in [first].into_iter().chain((last != first).then_some(last)) {
        match network.is_ipv4() {
            true => ends.extend_from_slice(&(end as u32).to_be_bytes()),
            false => ends.extend_from_slice(&end.to_be_bytes()),
        }
    }
    ends
}

fn decode_network(ends: &[u8]) -> Option<Network> {
    let (first, last) = match ends.len() {
        8 | 32 => ends.split_at(ends.len() / 2),
        _ => (ends, ends),
    };
    Network::range(decode_address(first)?, decode_address(last)?).ok()
}

fn decode_address(octets: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(octets).map(IpAddr::from);
    v4.or(<[u8; 16]>::try_from(octets).map(IpAddr::from)).ok()
}

fn encode_details(conditions: &Conditions, effect: &Effect, out: &mut Vec<u8>) {
    let head = out.len();
    out.push(match effect {
        Effect::Listed => 0,
        Effect::Allow => 1,
        Effect::Block => 2,
        Effect::Stop => 3,
        Effect::Access(action, _) => FIRST_ACTION + number_of(&ACTIONS, *action),
    });
    if let Some(recipient) = &conditions.recipient {
        out[head] |= if recipient.kind() == KeyKind::Domain { HAS_DOMAIN } else { HAS_MAILBOX };
        put_bytes(out, recipient.as_str().as_bytes());
    }
    if let Some(client) = conditions.client {
        out[head] |= HAS_CLIENT;
        match client.addr() {
            IpAddr::V4(ip) => put_bytes(out, &ip.octets()),
            IpAddr::V6(ip) => put_bytes(out, &ip.octets()),
        }
        out.push(client.prefix_len());
    }
    if let Some(helo) = &conditions.helo {
        out[head] |= HAS_HELO;
        put_bytes(out, helo.as_str().as_bytes());
    }
    if let Effect::Access(_, reply) = effect {
        put_number(out, reply.code.unwrap_or(0).into());
        put_bytes(out, reply.text.as_bytes());
    }
}

fn decode_details<'a>(input: &mut Decoder<'a>) -> Option<(Conditions<'a>, Effect<'a>)> {
    let head = input.byte()?;
    let mut conditions = Conditions::default();
    if head & (HAS_MAILBOX | HAS_DOMAIN) != 0 {
        let kind = if head & HAS_DOMAIN != 0 { KeyKind::Domain } else { KeyKind::Mailbox };
        conditions.recipient = Some(Key::from_stored(kind, input.text()?));
    }
    if head & HAS_CLIENT != 0 {
        let ip = decode_address(input.bytes()?)?;
        conditions.client = Some(IpNet::new(ip, input.byte()?).ok()?);
    }
    if head & HAS_HELO != 0 {
        conditions.helo = Some(Key::from_stored(KeyKind::Domain, input.text()?));
    }
    let effect = match head & 0xf {
        0 => Effect::Listed,
        1 => Effect::Allow,
        2 => Effect::Block,
        3 => Effect::Stop,
        number => {
            let action = *ACTIONS.get(usize::from(number - FIRST_ACTION))?;
            let code = Some(u16::try_from(input.number()?).ok()?).filter(|&code| code != 0);
            Effect::Access(action, Reply { code, text: input.text()?.into() })
        }
    };
    Some((conditions, effect))
}

#[inline]
fn encode_zone_value(value: &ZoneValue, out: &mut Vec<u8>) {
    let head = out.len();
    out.push(number_of(&DatasetKind::ALL, value.kind));
    let code = value.code.map_or(0, |code| code.to_bits() ^ LOOPBACK);
    for (flag, is_set, number) in [
        (HAS_DATASET, value.dataset != 0, value.dataset),
        (HAS_DEFAULT, value.default != 0, value.default),
        (HAS_CODE, value.code.is_some(), code),
    ] {
        if is_set {
            out[head] |= flag;
            put_number(out, number.into());
        }
    }
    if let Some(text) = &value.text {
        out[head] |= HAS_TEXT;
        put_bytes(out, text.as_bytes());
    }
}

fn decode_zone_value<'a>(input: &mut Decoder<'a>) -> Option<ZoneValue<'a>> {
    let head = input.byte()?;
    let mut number = |flag| match head & flag {
        0 => Some(None),
        _ => u32::try_from(input.number()?).ok().map(Some),
    };
    Some(ZoneValue {
        kind: DatasetKind::ALL[usize::from(head & 3)],
        dataset: number(HAS_DATASET)?.unwrap_or(0),
        default: number(HAS_DEFAULT)?.unwrap_or(0),
        code: number(HAS_CODE)?.map(|code| (code ^ LOOPBACK).into()),
        text: if head & HAS_TEXT != 0 { Some(input.text()?.into()) } else { None },
    })
}

/// Appends a number as LEB128.
#[inline]
pub fn put_number(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Appends the length, then the bytes.
#[inline]
pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_number(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// Reads from the front of a byte slice. Each method returns `None` if the bytes end too soon.
pub struct Decoder<'a>(pub &'a [u8]);

impl<'a> Decoder<'a> {
    #[inline]
    pub fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    #[inline]
    pub fn number(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    #[inline]
    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = usize::try_from(self.number()?).ok()?;
        self.0.split_off(..length)
    }

    fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }
}

/// A hash of what an entry matches: its field, target and conditions. The action, the spelling and
/// the line are no part of it. It is stored, so it must be the same in every release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntryId(pub u128);

impl EntryId {
    pub fn of(entry: &Entry) -> Self {
        Self(hash(Entry { effect: Effect::Listed, zone_value: None, ..entry.clone() }))
    }
}

/// A hash of an entry's identity and effect, without its reply. Entries with the same key are
/// duplicates, and a table keeps the first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DuplicateKey(u128);

impl DuplicateKey {
    pub fn of(entry: &Entry) -> Self {
        let mut entry = entry.clone();
        if let Effect::Access(_, reply) = &mut entry.effect {
            *reply = Default::default();
        }
        Self(hash(entry))
    }
}

fn hash(entry: Entry) -> u128 {
    let mut bytes = Vec::with_capacity(64);
    Record { entry, source: 0, line: 0 }.encode(&mut bytes);
    xxh3_128(&bytes)
}
