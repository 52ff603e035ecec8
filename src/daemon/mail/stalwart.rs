//! What differs in Stalwart's milter client.
//!
//! It opens a connection for each recipient and one for the message. Each repeats the recipients so
//! far, with mailing lists expanded and addresses rewritten, and any refusal ends the connection. A
//! refusal of a repeated recipient would therefore hit the new recipient, or the whole message.

use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::{Mutex, MutexGuard, PoisonError};

use lru::LruCache;
use xxhash_rust::xxh3::xxh3_64_with_seed;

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
    transaction: u64,
    /// Hashes of the recipients that the last connection accepted, and that this one has so far.
    accepted_before: u64,
    accepted: u64,
    body: Body,
}

/// Stalwart sends the whole message as its body.
#[derive(Default)]
enum Body {
    /// With the name of the first header, by which a repeated header section is told.
    Awaited(Box<[u8]>),
    InHeaders {
        is_line_empty: bool,
    },
    #[default]
    Reached,
}

impl Stalwart {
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

    pub fn note_header(&mut self, name: &[u8]) {
        if let Body::Reached = self.body {
            self.body = Body::Awaited(name.into());
        }
    }

    /// The part of a chunk that follows the header section.
    pub fn body_in<'a>(&mut self, mut chunk: &'a [u8]) -> &'a [u8] {
        if let Body::Awaited(name) = &self.body {
            let after_name = chunk.strip_prefix(&**name).unwrap_or_default();
            self.body = match after_name.trim_ascii_start().starts_with(b":") {
                true => Body::InHeaders { is_line_empty: false },
                false => Body::Reached,
            };
        }
        while let (Body::InHeaders { is_line_empty }, [byte, rest @ ..]) = (&mut self.body, chunk) {
            match byte {
                b'\n' if *is_line_empty => self.body = Body::Reached,
                b'\r' => {}
                _ => *is_line_empty = *byte == b'\n',
            }
            chunk = rest;
        }
        chunk
    }
}
