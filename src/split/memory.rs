//! Remembering how the recipients of deferred messages fared after DATA. Only hashes are kept, and
//! a note never refuses a recipient.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::UNIX_EPOCH;

use smallvec::SmallVec;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::first_turn;
use super::fleet::{Change, Fleet, FleetError, KEPT_FOR, Note};
use crate::address::Address;
use crate::engine::Treatment;
use crate::live::FleetOptions;
use crate::parallel::lock;

/// The most pairs of sender and recipient that are remembered. They take about 15 MB.
const MAX_PAIRS: usize = 200_000;
const MAX_MESSAGES_PER_PAIR: usize = 16;
const MAX_NOTES_PER_MESSAGE: usize = 1000;
const SWEEP_SECONDS: u64 = 60;

/// Remembers the treatments of a deferred message's recipients until its retry.
pub struct SplitMemory {
    notes: Arc<Notes>,
    fleet: Option<Fleet>,
}

#[derive(Default)]
struct Notes {
    /// Whether the table holds any note. It spares nearly all mail the lock.
    has_any: AtomicBool,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    /// One note for each of the pair's messages that wait for their retry.
    by_pair: HashMap<u64, SmallVec<[Note; 1]>>,
    swept_at: u64,
}

/// What is known at RCPT of how a recipient will fare.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remembered {
    pub treatment: Treatment,
    /// Others are to go first, and this recipient has not been postponed yet.
    pub yields: bool,
}

/// Why recipients who differ cannot be split.
#[derive(Debug, thiserror::Error)]
pub enum NotSplit {
    #[error("the mail server cannot postpone single recipients")]
    Unsupported,
    #[error("the retry has brought them together again")]
    TriedBefore,
    #[error("too many of them differ")]
    TooMany,
    #[error("too many deferred messages wait for their retry")]
    Full,
    #[error("the fleet's server cannot be told: {0}")]
    Fleet(FleetError),
}

fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// Hashes a sender and a recipient. The sender is unwrapped first, since forwarders and BATV may
/// wrap it anew for each attempt.
fn pair_of(sender: &Address, recipient: &Address) -> u64 {
    let original = sender.wrapped().last();
    let untagged = original.as_ref().unwrap_or(sender).mailboxes().pop();
    let sender = untagged.map_or(0, |key| xxh3_64(key.as_str().as_bytes()));
    xxh3_64_with_seed(recipient.parsed().as_bytes(), sender)
}

impl Notes {
    fn apply(&self, change: Change) {
        let table = &mut *lock(&self.table);
        table.sweep();
        match change {
            Change::Note(pair, note) if note.until > now() && table.has_room(&[pair]) => {
                let notes = table.by_pair.entry(pair).or_default();
                notes.retain(|other| other.message != note.message);
                notes.push(note);
            }
            Change::Note(..) => {}
            Change::Postponed(pair) => {
                table
                    .by_pair
                    .get_mut(&pair)
                    .into_iter()
                    .flatten()
                    .for_each(|note| note.yields = false);
            }
            Change::Done(pair, message) => {
                if let Some(notes) = table.by_pair.get_mut(&pair) {
                    notes.retain(|note| note.message != message);
                    if notes.is_empty() {
                        table.by_pair.remove(&pair);
                    }
                }
            }
        }
        self.has_any.store(!table.by_pair.is_empty(), Relaxed);
    }
}

impl Table {
    fn sweep(&mut self) {
        let now = now();
        if now.abs_diff(self.swept_at) >= SWEEP_SECONDS {
            self.swept_at = now;
            self.by_pair.retain(|_, notes| {
                notes.retain(|note| note.until > now);
                !notes.is_empty()
            });
        }
    }

    fn notes(&self, pair: u64) -> impl Iterator<Item = &Note> + Clone {
        let now = now();
        self.by_pair.get(&pair).into_iter().flatten().filter(move |note| note.until > now)
    }

    fn has_room(&self, pairs: &[u64]) -> bool {
        self.by_pair.len() + pairs.len() <= MAX_PAIRS
            && pairs.iter().all(|&pair| self.notes(pair).count() < MAX_MESSAGES_PER_PAIR)
    }
}

impl SplitMemory {
    /// Starts empty. In a fleet, two threads share the notes until the process ends.
    pub fn start(fleet: Option<FleetOptions>) -> std::io::Result<Self> {
        let notes = Arc::<Notes>::default();
        let shared = notes.clone();
        let fleet = fleet.map(|options| Fleet::start(options, move |change| shared.apply(change)));
        Ok(Self { notes, fleet: fleet.transpose()? })
    }

    /// Looks up a recipient. At RCPT it is not known which message comes, so the treatment combines
    /// those of all waiting messages, and two recipients are alike only if they are for each of
    /// them.
    #[inline]
    pub fn recall(&self, sender: &Address, recipient: &Address) -> Option<Remembered> {
        if !self.notes.has_any.load(Relaxed) {
            return None;
        }
        let (pair, table) = (pair_of(sender, recipient), lock(&self.notes.table));
        let mut notes = table.notes(pair);
        notes.clone().next()?;
        let weighted = notes.clone().map(|it| it.treatment.0.wrapping_mul(it.message as u32 | 1));
        let treatment = Treatment(weighted.fold(0, u32::wrapping_add));
        Some(Remembered { treatment, yields: notes.any(|note| note.yields) })
    }

    /// Notes that a recipient has been postponed, so that it is not held back for others twice.
    pub fn note_postponed(&self, sender: &Address, recipient: &Address) {
        self.change(Change::Postponed(pair_of(sender, recipient)));
    }

    /// Makes these recipients wait for the others on a retry. Returns false if there is no room
    /// for their notes.
    pub fn put_last(&self, sender: &Address, recipients: &[Address], treatment: Treatment) -> bool {
        let pairs: Vec<_> = recipients.iter().map(|one| pair_of(sender, one)).collect();
        if !lock(&self.notes.table).has_room(&pairs) {
            return false;
        }
        let note = Note { message: 0, treatment, yields: true, until: now() + KEPT_FOR.as_secs() };
        pairs.into_iter().for_each(|pair| self.change(Change::Note(pair, note)));
        true
    }

    /// Forgets these recipients of a message that has had its reply.
    #[inline]
    pub fn forget(&self, sender: &Address, message_id: &[u8], recipients: &[Address]) {
        if !self.notes.has_any.load(Relaxed) {
            return;
        }
        let message = xxh3_64(message_id);
        for pair in recipients.iter().map(|recipient| pair_of(sender, recipient)) {
            if lock(&self.notes.table).notes(pair).any(|note| note.message == message) {
                self.change(Change::Done(pair, message));
            }
        }
    }

    fn change(&self, change: Change) {
        self.notes.apply(change);
        self.fleet.iter().for_each(|fleet| fleet.tell(change));
    }

    /// Notes how each recipient of a message fares. The message may be deferred only if this
    /// succeeds, which it does once for a message. An attempt without `had_chance`, in which no
    /// split was possible, does not count.
    pub async fn remember(
        &self,
        sender: &Address<'_>,
        message_id: &[u8],
        recipients: &[(&Address<'_>, Treatment)],
        had_chance: bool,
    ) -> Result<(), NotSplit> {
        let (message, until) = (xxh3_64(message_id), now() + KEPT_FOR.as_secs());
        let first = first_turn(recipients.iter().map(|(_, it)| *it)).ok_or(NotSplit::TooMany)?;
        let (pairs, notes): (Vec<_>, Vec<_>) = (recipients.iter())
            .map(|&(recipient, treatment)| {
                (
                    pair_of(sender, recipient),
                    Note { message, treatment, yields: treatment != first, until },
                )
            })
            .unzip();
        if pairs.len() > MAX_NOTES_PER_MESSAGE {
            return Err(NotSplit::TooMany);
        }
        {
            let table = &mut *lock(&self.notes.table);
            table.sweep();
            let is_noted = |&pair: &u64| table.notes(pair).any(|note| note.message == message);
            if had_chance && pairs.iter().any(is_noted) {
                return Err(NotSplit::TriedBefore);
            } else if !table.has_room(&pairs) {
                return Err(NotSplit::Full);
            }
        }
        let changes: Vec<_> =
            pairs.into_iter().zip(notes).map(|(pair, note)| Change::Note(pair, note)).collect();
        if let Some(fleet) = &self.fleet {
            fleet.share(changes.clone()).await.map_err(NotSplit::Fleet)?;
        }
        changes.into_iter().for_each(|change| self.notes.apply(change));
        Ok(())
    }
}
