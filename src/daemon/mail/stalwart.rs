//! What differs in Stalwart's milter client.
//!
//! It opens a connection for each recipient and one for the message. Each repeats the recipients so
//! far, with mailing lists expanded and addresses rewritten, and any refusal ends the connection. A
//! refusal of a repeated recipient would therefore hit the new recipient, or the whole message.
//!
//! It sends a header's name or value as empty if that is not valid UTF-8. But it sends the whole
//! raw message as the body, so such headers are read from there.

use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::{Mutex, MutexGuard, PoisonError};

use lru::LruCache;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::transaction::Transaction;
use crate::entry::Field;
use crate::mail::{MemoryBudget, Overrun};
use crate::protocol::policy::header_fields;

/// The largest header section in which empty headers are sought.
const MAX_HEADER_BYTES: usize = 2 << 20;
/// How much of the first header's name is sought in the body.
const MAX_NAME_BYTES: usize = 64;
/// A first line that is longer than this is taken for a header, since its name may lie beyond the
/// first chunk.
const MAX_FIRST_LINE_BYTES: usize = 60_000;
const MAX_TRANSACTIONS: NonZeroUsize = NonZeroUsize::new(65_536).unwrap();
const NO_RECIPIENTS: u64 = 0;

/// For each unfinished transaction, a hash of the recipients that its last connection accepted.
pub struct Transactions {
    hasher: RandomState,
    accepted: Mutex<LruCache<u64, u64>>,
}

impl Default for Transactions {
    fn default() -> Self {
        let mut accepted = LruCache::unbounded();
        accepted.resize(MAX_TRANSACTIONS);
        Self { hasher: RandomState::new(), accepted: Mutex::new(accepted) }
    }
}

impl Transactions {
    fn accepted(&self) -> MutexGuard<'_, LruCache<u64, u64>> {
        self.accepted.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One connection of Stalwart's.
#[derive(Default)]
pub struct Stalwart {
    /// The SMTP client.
    pub client: Option<SocketAddr>,
    /// The hash of the client and the sender.
    transaction: u64,
    /// The hash of the recipients that the last connection accepted.
    accepted_before: u64,
    /// The hash of the recipients that this connection has accepted so far.
    accepted: u64,
    position: Position,
    /// `Some` from the first header that came empty until [`Self::restore_headers`].
    raw_header: Option<RawHeader>,
}

/// How far the raw message has been read.
#[derive(Default)]
enum Position {
    /// No body chunk has come. The first header tells whether the body repeats the header section,
    /// which it does not if another client merely negotiates as Stalwart does.
    Start { first_name: Box<[u8]>, is_first_empty: bool },
    /// Within the header section, with the last two bytes that were read.
    InHeader([u8; 2]),
    #[default]
    InBody,
}

/// Header lines among which are those that came empty.
#[derive(Default)]
struct RawHeader {
    text: Vec<u8>,
    memory: MemoryBudget,
    overrun: Option<Overrun>,
}

impl RawHeader {
    fn push(&mut self, bytes: &[u8]) {
        if self.text.len() + bytes.len() > MAX_HEADER_BYTES {
            self.overrun = Some(Overrun::Values(Field::Header));
        } else if self.memory.take(bytes.len()) {
            self.text.extend_from_slice(bytes);
        } else {
            self.overrun = Some(Overrun::Memory);
        }
    }
}

/// Whether Stalwart sends this name or value as empty.
fn comes_empty(text: &[u8]) -> bool {
    str::from_utf8(text).unwrap_or_default().trim().is_empty()
}

impl Stalwart {
    /// Starts a transaction, or takes up the one that an earlier connection began.
    pub fn begin(&mut self, sender: &[u8], all: &Transactions) {
        let transaction = all.hasher.hash_one((self.client, sender));
        let accepted_before = all.accepted().get(&transaction).copied().unwrap_or(NO_RECIPIENTS);
        *self = Self { client: self.client, transaction, accepted_before, ..Self::default() };
    }

    /// Whether the next recipient is surely the one that the client has just named: all before it
    /// were repeated unchanged.
    pub fn is_next_new(&self) -> bool {
        self.accepted == self.accepted_before
    }

    pub fn accept(&mut self, recipient: &[u8], all: &Transactions) {
        self.accepted = xxh3_64_with_seed(recipient, self.accepted);
        all.accepted().put(self.transaction, self.accepted);
    }

    pub fn end(&self, all: &Transactions) {
        all.accepted().pop(&self.transaction);
    }

    /// Notes a header. Returns false if it came empty, and is left to [`Self::restore_headers`].
    pub fn note_header(&mut self, name: &[u8], value: &[u8]) -> bool {
        let is_empty = name.is_empty() || value.is_empty();
        if let Position::InBody = self.position {
            let first_name = name[..name.len().min(MAX_NAME_BYTES)].into();
            self.position = Position::Start { first_name, is_first_empty: is_empty };
        }
        if is_empty {
            self.raw_header.get_or_insert_default().push(&[name, b":\n"].concat());
        }
        !is_empty
    }

    /// Whether headers that came empty have yet to be restored.
    pub fn lacks_headers(&self) -> bool {
        self.raw_header.is_some()
    }

    /// Whether the header section that the body repeats has ended.
    pub fn is_in_body(&self) -> bool {
        matches!(self.position, Position::InBody)
    }

    /// Adds the headers that came empty, as the raw message has them.
    pub fn restore_headers(&mut self, transaction: &mut Transaction) {
        let Some(raw) = self.raw_header.take() else { return };
        transaction.message.overrun = transaction.message.overrun.or(raw.overrun);
        for (name, value) in header_fields(&raw.text) {
            if comes_empty(name) || comes_empty(value) {
                transaction.add_header(name, value);
            }
        }
    }

    /// Takes a chunk of the raw message, and returns its part that follows the header section.
    pub fn body_in<'a>(&mut self, chunk: &'a [u8]) -> &'a [u8] {
        if let Position::Start { first_name, is_first_empty } = &self.position {
            let line = chunk.split(|&byte| byte == b'\n').next().unwrap_or_default();
            let is_header = (*is_first_empty || line.contains(&b':'))
                && memchr::memmem::find(line, first_name).is_some();
            if is_header || line.len() > MAX_FIRST_LINE_BYTES {
                self.position = Position::InHeader([0; 2]);
                self.raw_header.iter_mut().for_each(|raw| raw.text.clear());
            } else {
                self.position = Position::InBody;
            }
        }
        let mut length = 0;
        while let (Position::InHeader(last), Some(&byte)) = (&self.position, chunk.get(length)) {
            self.position = match (*last, byte) {
                ([_, b'\n'] | [b'\n', b'\r'], b'\n') => Position::InBody,
                ([_, before], _) => Position::InHeader([before, byte]),
            };
            length += 1;
        }
        let (header, body) = chunk.split_at(length);
        self.raw_header.iter_mut().for_each(|raw| raw.push(header));
        body
    }
}
