//! The store and the memtable that look-ups see, kept in step. Writers take turns.

use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use super::batch::Batch;
use super::store::Store;
use super::{LiveError, MemTable, Moment, View};
use crate::parallel::lock;

/// Bounds the harm of a clock that jumps during a wait.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

type Publish = Box<dyn Fn(Arc<MemTable>) + Send + Sync>;

pub struct Ledger {
    store: Store,
    /// Held from the start of a change to its end.
    turn: Mutex<()>,
    current: Mutex<Arc<MemTable>>,
    published: Condvar,
    publish: Publish,
    last_error: Mutex<Option<String>>,
}

/// The right to write.
pub struct Turn<'a> {
    ledger: &'a Ledger,
    _held: MutexGuard<'a, ()>,
}

impl Ledger {
    pub fn new(store: Store, memtable: MemTable, publish: Publish) -> Self {
        let memtable = Arc::new(memtable);
        publish(memtable.clone());
        let (turn, published, last_error) = Default::default();
        Self { store, turn, current: Mutex::new(memtable), published, publish, last_error }
    }

    pub fn turn(&self) -> Turn<'_> {
        Turn { ledger: self, _held: lock(&self.turn) }
    }

    pub fn view(&self) -> Result<View, LiveError> {
        View::of(&self.store)
    }

    pub fn memtable(&self) -> Arc<MemTable> {
        lock(&self.current).clone()
    }

    pub fn last_error(&self) -> Option<String> {
        lock(&self.last_error).clone()
    }

    /// Publishes the patterns that are in force, or waits a while for that to be needed. It takes
    /// no turn, which a fleet's silent server can hold up.
    pub fn expire_patterns(&self) {
        let (mut current, now) = (lock(&self.current), Moment::now());
        if current.patterns_hold.contains(&now) {
            let wait = current.patterns_hold.end.since(now).min(LONGEST_WAIT);
            drop(self.published.wait_timeout(current, wait));
        } else {
            let next = current.with_patterns_at(now);
            self.put_in_force(&mut current, next);
        }
    }

    fn put_in_force(&self, current: &mut Arc<MemTable>, next: MemTable) {
        *current = Arc::new(next);
        (self.publish)(current.clone());
        self.published.notify_all();
    }
}

impl Turn<'_> {
    pub fn view(&self) -> Result<View, LiveError> {
        self.ledger.view()
    }

    fn put_in_force(&self, next: MemTable) {
        self.ledger.put_in_force(&mut lock(&self.ledger.current), next);
    }

    pub fn refresh(&self, sha1_keys: bool) -> Result<(), LiveError> {
        let current = self.ledger.memtable();
        self.put_in_force(match current.sha1_keys == sha1_keys {
            true => MemTable::clone(&current),
            false => self.view()?.memtable(sha1_keys)?,
        });
        Ok(())
    }

    /// Makes the memtable hold what is in force in this view.
    pub fn catch_up(&self, view: View) -> Result<(), LiveError> {
        let current = self.ledger.memtable();
        if current.generation != view.generation()? {
            // A commit that reported a failure has reached the disk after all.
            self.put_in_force(view.memtable(current.sha1_keys)?);
        } else if let Some(edits) = view.expiries_since(&current)? {
            self.put_in_force(current.with(&edits, current.generation));
        }
        Ok(())
    }

    /// One transaction.
    pub fn write<T>(
        &self,
        work: impl FnOnce(&mut Batch) -> Result<T, LiveError>,
    ) -> Result<T, LiveError> {
        self.write_confirmed(work, |_| Ok(()))
    }

    /// `confirm` runs when `work` has proved acceptable, just before the commit.
    pub fn write_confirmed<T>(
        &self,
        work: impl FnOnce(&mut Batch) -> Result<T, LiveError>,
        confirm: impl FnOnce(&mut Batch) -> Result<(), LiveError>,
    ) -> Result<T, LiveError> {
        let result = self.commit(work, confirm);
        if let Err(error @ (LiveError::DiskFull | LiveError::Store(_))) = &result {
            if lock(&self.ledger.last_error).replace(error.to_string()).is_none() {
                tracing::error!("cannot change the live entries: {error}");
            }
            self.ledger.store.reopen();
        }
        result
    }

    fn commit<T>(
        &self,
        work: impl FnOnce(&mut Batch) -> Result<T, LiveError>,
        confirm: impl FnOnce(&mut Batch) -> Result<(), LiveError>,
    ) -> Result<T, LiveError> {
        let view = self.view()?;
        let now = view.now;
        self.catch_up(view)?;
        let (before, transaction) = (self.ledger.memtable(), self.ledger.store.begin()?);
        let mut batch = Batch::new(&transaction, before.sha1_keys, now)?;
        let done = work(&mut batch)?;
        let next = before.with(&batch.edits, before.generation + 1);
        next.check_patterns(&batch.edits)?;
        confirm(&mut batch)?;
        if batch.finish(next.generation)? {
            transaction.commit()?;
            self.put_in_force(next);
            *lock(&self.ledger.last_error) = None;
        }
        Ok(done)
    }
}
