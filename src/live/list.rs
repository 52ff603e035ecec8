//! The store and the memtable that look-ups see, kept in step by one writer at a time.

use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use super::batch::WriteBatch;
use super::error::{LiveError, OpenError};
use super::memtable::{Edits, MemTable};
use super::row::Row;
use super::state::State;
use super::status::{LiveState, LiveStatus, Repair};
use super::store::{self, OutsideChange, Store};
use super::timestamp::Timestamp;
use super::view::View;
use crate::parallel::lock;

/// The longest wait for a pattern to expire, in case the clock jumps meanwhile.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// Builds a memtable from a view, with SHA-1 keys if the flag is set. A command loads less than the
/// daemon.
pub type Load = fn(&View, bool) -> MemTable;
type Publish = Box<dyn Fn(Arc<MemTable>) + Send + Sync>;

/// The live entries on disk and in memory. Readers never wait for the [`Writer`].
pub struct LiveList {
    state_dir: PathBuf,
    is_in_fleet: bool,
    /// Locked from the start of a change to its end. It is `None` while the store cannot be opened.
    store: Mutex<Option<Store>>,
    current: Mutex<Current>,
    published: Condvar,
    load: Load,
    publish: Publish,
}

/// What readers see.
struct Current {
    /// `None` until the store has been opened.
    state: Option<Arc<State>>,
    /// Why the last attempt to open the store failed.
    open_error: Option<Arc<OpenError>>,
    memtable: Arc<MemTable>,
    last_error: Option<String>,
    repair: Option<Repair>,
    /// When the store's files were last found unchanged by others.
    untouched_at: Timestamp,
}

/// Exclusive access to the open store.
pub struct Writer<'a> {
    list: &'a LiveList,
    store: MutexGuard<'a, Option<Store>>,
}

impl LiveList {
    /// Makes a list whose store is not open yet. The first [`Self::writer`] opens it.
    pub fn new(
        state_dir: PathBuf,
        is_in_fleet: bool,
        sha1_keys: bool,
        load: Load,
        publish: Publish,
    ) -> Self {
        let current = Mutex::new(Current {
            state: None,
            open_error: None,
            memtable: Arc::new(MemTable::empty(sha1_keys, Timestamp::now())),
            last_error: None,
            repair: None,
            untouched_at: Timestamp::now(),
        });
        let (store, published) = Default::default();
        Self { state_dir, is_in_fleet, store, current, published, load, publish }
    }

    /// Returns the writer, and opens the store if it is not open yet.
    pub fn writer(&self) -> Result<Writer<'_>, LiveError> {
        let mut writer = Writer { list: self, store: lock(&self.store) };
        if self.is_lost() {
            let cause = Arc::new(OpenError::Gone(self.state_dir.clone()));
            lock(&self.current).open_error = Some(cause.clone());
            return Err(LiveError::Unreadable(cause));
        }
        writer.open()?;
        Ok(writer)
    }

    /// Commits a change on a node that is in no fleet.
    ///
    /// If the store is lost, the change begins a new one, which readers see only once it is
    /// committed. So mail is deferred until a restore has succeeded.
    pub fn change<T>(
        &self,
        work: impl FnOnce(&mut WriteBatch) -> Result<T, LiveError>,
    ) -> Result<T, LiveError> {
        let mut writer = Writer { list: self, store: lock(&self.store) };
        if !self.is_lost() {
            writer.open()?;
            return writer.write_confirmed(work, |_| Ok(()));
        }
        *writer.store = Some(Store::empty(&self.state_dir)?);
        writer.commit(Arc::default(), work, |_| Ok(())).inspect_err(|_| *writer.store = None)
    }

    /// Whether the store could not be read and its files are now gone, with no fleet to refill it.
    /// An empty store must not replace it unasked: its allows are missing until they are restored.
    fn is_lost(&self) -> bool {
        let is_unreadable = lock(&self.current).open_error.is_some();
        is_unreadable && !self.is_in_fleet && !store::exists(&self.state_dir)
    }

    pub fn view(&self) -> Result<View, LiveError> {
        let current = lock(&self.current);
        // With neither a state nor an error, another process had the store open.
        let unreadable =
            || current.open_error.clone().map_or(LiveError::Busy, LiveError::Unreadable);
        current.state.clone().map(View::of).ok_or_else(unreadable)
    }

    pub fn memtable(&self) -> Arc<MemTable> {
        lock(&self.current).memtable.clone()
    }

    /// The status of the store. Its `fleet` is left empty.
    pub fn status(&self) -> LiveStatus {
        let current = lock(&self.current);
        let (state, error) = match &current.state {
            None => (LiveState::Unreadable, current.open_error.as_ref().map(ToString::to_string)),
            Some(_) if current.memtable.is_awaited => {
                (LiveState::Awaited, current.last_error.clone())
            }
            Some(_) => (LiveState::Current, current.last_error.clone()),
        };
        let (entries, fields) = (current.memtable.entries(), current.memtable.fields());
        let learned = current.memtable.learned().map_or(0, |table| table.entries());
        LiveStatus {
            state,
            entries,
            learned,
            fields,
            error,
            repair: current.repair.clone(),
            fleet: None,
        }
    }

    /// Publishes a new memtable if a pattern has expired, or else waits a while for that. It does
    /// without the writer, which a silent fleet server can hold up.
    pub fn expire_patterns(&self) {
        let (mut current, now) = (lock(&self.current), Timestamp::now());
        if current.memtable.patterns_valid_during.contains(&now) {
            let wait = current.memtable.patterns_valid_during.end.since(now).min(LONGEST_WAIT);
            drop(self.published.wait_timeout(current, wait));
        } else {
            let next = current.memtable.with_patterns_at(now);
            self.publish_memtable(&mut current, next);
        }
    }

    /// Publishes the entries again, for settings that have changed.
    pub fn refresh(&self, sha1_keys: bool) {
        let (_store, current) = (lock(&self.store), self.memtable());
        let next = match self.view() {
            _ if current.sha1_keys == sha1_keys => MemTable::clone(&current),
            Ok(view) => view.memtable(sha1_keys),
            Err(_) => MemTable::empty(sha1_keys, Timestamp::now()),
        };
        self.publish_memtable(&mut lock(&self.current), next);
    }

    fn publish_memtable(&self, current: &mut Current, mut next: MemTable) {
        let is_half_filled = |state: &Arc<State>| self.is_in_fleet && !state.meta.has_synced;
        next.is_awaited = current.state.as_ref().is_none_or(is_half_filled);
        current.memtable = Arc::new(next);
        (self.publish)(current.memtable.clone());
        self.published.notify_all();
    }

    /// Records why the store cannot be opened. A new cause is logged, and published as a memtable
    /// that defers blocks.
    fn note_open_error(&self, error: &LiveError) {
        let cause = match error {
            LiveError::Busy => return,
            LiveError::Unreadable(cause) => cause.clone(),
            other => Arc::new(OpenError::Other(other.to_string())),
        };
        let (mut current, message) = (lock(&self.current), cause.to_string());
        if current.open_error.replace(cause).is_none_or(|old| old.to_string() != message) {
            tracing::error!("{}", LiveState::unreadable(&message));
            let empty = MemTable::clone(&current.memtable);
            self.publish_memtable(&mut current, empty);
        }
    }

    fn note_repair(&self, repair: Repair) {
        tracing::error!("{repair}");
        lock(&self.current).repair = Some(repair);
    }

    fn note_failure(&self, error: &LiveError) {
        if matches!(error, LiveError::DiskFull | LiveError::Store(_))
            && lock(&self.current).last_error.replace(error.to_string()).is_none()
        {
            tracing::error!("cannot write the live entries: {error}");
        }
    }
}

impl Writer<'_> {
    /// Opens the store and publishes its entries, unless that has been done.
    fn open(&mut self) -> Result<(), LiveError> {
        if self.store.is_some() {
            return Ok(());
        }
        let list = self.list;
        let (mut store, state, repair) =
            Store::open(&list.state_dir).inspect_err(|error| list.note_open_error(error))?;
        let (format_1_state, since) = (store.format_1_beside(), state.meta.committed_at);
        let state = Arc::new(state);
        let memtable = (list.load)(&View::of(state.clone()), list.memtable().sha1_keys);
        *self.store = Some(store);
        self.advance(state, memtable);
        repair.into_iter().for_each(|repair| list.note_repair(repair));
        // The entries serve even if they cannot be written now.
        _ = self.save(format_1_state, since);
        Ok(())
    }

    fn store(&mut self) -> &mut Store {
        self.store.as_mut().expect("a writer has opened it")
    }

    pub fn view(&self) -> View {
        self.list.view().expect("a writer has opened it")
    }

    /// Shows readers a new state and its memtable.
    fn advance(&self, state: Arc<State>, memtable: MemTable) {
        let mut current = lock(&self.list.current);
        (current.state, current.open_error) = (Some(state), None);
        self.list.publish_memtable(&mut current, memtable);
    }

    /// Publishes a memtable with the entries that are in force at the view's time, if any have
    /// expired.
    pub fn catch_up(&self, view: &View) {
        let current = self.list.memtable();
        if let Some(edits) = view.expiries_since(&current) {
            self.list.publish_memtable(&mut lock(&self.list.current), current.with(&edits));
        }
    }

    /// Writes the files anew if they were deleted, replaced or written to.
    pub fn check_files(&mut self) -> Result<(), LiveError> {
        let now = Timestamp::now();
        if !self.store().is_untouched() {
            self.verify_files()?;
        }
        lock(&self.list.current).untouched_at = now;
        Ok(())
    }

    /// Like [`Self::check_files`], but reads the files whole, which also finds damage by the disk
    /// itself.
    pub fn verify_files(&mut self) -> Result<(), LiveError> {
        let (state, list) = (self.view().state, self.list);
        let found = self.store().verify(&state).inspect_err(|error| list.note_failure(error))?;
        let foreign = found.and_then(|OutsideChange { foreign, cause }| {
            list.note_repair(Repair::new(cause, "memory", state.meta.committed_at, true));
            foreign
        });
        let since = lock(&list.current).untouched_at;
        self.save(foreign, since)
    }

    /// Rewrites the files if they need it, and adopts the changes made in an `other` store since
    /// that time. A command that finds no daemon writes to whatever store it finds, and its change
    /// must not be lost.
    fn save(&mut self, other: Option<State>, since: Timestamp) -> Result<(), LiveError> {
        let mut rows = Vec::new();
        if let Some(other) = other {
            rows.extend(other.rows_from("").filter(|row| row.stamp >= since));
            let steps = other.steps().filter(|it| it.origin.at >= since && it.more.is_none());
            let mut row = other.row_reader();
            let removals = steps.filter(|step| row(&step.key).is_none());
            rows.extend(removals.map(|it| Row::removal(it.key, &it.origin.by, it.origin.at)));
        }
        let is_untouched = self.store().is_untouched();
        let adopt = |batch: &mut WriteBatch| {
            if !is_untouched {
                // Old copies of other files may have come back too, so erasures are applied to them
                // again.
                batch.meta.erasures_passed_on = 0;
            }
            rows.retain(|row| batch.get(&row.key).is_none_or(|own| own.stamp < row.stamp));
            if !rows.is_empty() {
                batch.invalidate_cursor();
            }
            batch.merge_all(vec![(None, rows)]);
            Ok(())
        };
        self.commit(self.view().state, adopt, |_| Ok(()))
    }

    /// Runs `work` as one transaction.
    pub fn write<T>(&mut self, work: impl FnOnce(&mut WriteBatch) -> T) -> Result<T, LiveError> {
        self.write_confirmed(|batch| Ok(work(batch)), |_| Ok(()))
    }

    /// Runs `work` as one transaction. `confirm` runs once that has passed all checks, just before
    /// the commit, and can still refuse it.
    pub fn write_confirmed<T>(
        &mut self,
        work: impl FnOnce(&mut WriteBatch) -> Result<T, LiveError>,
        confirm: impl FnOnce(&mut WriteBatch) -> Result<(), LiveError>,
    ) -> Result<T, LiveError> {
        self.check_files()?;
        self.commit(self.view().state, work, confirm)
    }

    /// Runs `work` on `state`, checks the result, calls `confirm`, writes to disk and publishes.
    fn commit<T>(
        &mut self,
        state: Arc<State>,
        work: impl FnOnce(&mut WriteBatch) -> Result<T, LiveError>,
        confirm: impl FnOnce(&mut WriteBatch) -> Result<(), LiveError>,
    ) -> Result<T, LiveError> {
        let list = self.list;
        // A change is identified by its time, so no two may share a millisecond.
        if state.meta.committed_at == Timestamp::now() {
            std::thread::sleep(Duration::from_millis(1));
        }
        let view = View::of(state);
        self.catch_up(&view);
        let (before, mut batch) = (list.memtable(), WriteBatch::new(view.state.clone(), view.now));
        batch.edits = Some(Edits::new(before.sha1_keys, view.now));
        let done = work(&mut batch)?;
        let edits = batch.edits.take().expect("it was put there");
        let memtable = before.with(&edits);
        memtable.check_patterns(&edits)?;
        drop(edits);
        confirm(&mut batch)?;
        if batch.has_changed() || !self.store().is_untouched() {
            let (is_purge, commit) = (batch.is_purge, batch.finish());
            let next = view.state.with(&commit);
            let stored = self.store().commit(&commit, &next, is_purge).map_err(LiveError::from);
            stored.inspect_err(|error| list.note_failure(error))?;
            self.advance(Arc::new(next), memtable);
            lock(&list.current).last_error = None;
        }
        Ok(done)
    }
}
