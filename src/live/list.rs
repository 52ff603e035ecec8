//! The store and the memtable that look-ups see, kept in step by one writer at a time.

use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use super::batch::Batch;
use super::memtable::Edits;
use super::row::Row;
use super::state::State;
use super::store::{self, Interference, Store};
use super::{LiveError, LiveState, LiveStatus, MemTable, Moment, Repair, View};
use crate::parallel::lock;

/// Bounds the harm of a clock that jumps during a wait.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// Loads as much of a store as its user needs.
pub type Load = fn(&View, bool) -> MemTable;
type Publish = Box<dyn Fn(Arc<MemTable>) + Send + Sync>;

pub struct LiveList {
    state_dir: PathBuf,
    is_in_fleet: bool,
    /// Held from the start of a change to its end. Nothing while it cannot be opened.
    store: Mutex<Option<Store>>,
    current: Mutex<Current>,
    published: Condvar,
    load: Load,
    publish: Publish,
}

struct Current {
    /// Or why the store cannot be opened, which is empty before the first attempt.
    state: Result<Arc<State>, String>,
    memtable: Arc<MemTable>,
    last_error: Option<String>,
    repair: Option<Repair>,
    /// When the files were last seen as they had been left.
    untouched_at: Moment,
}

/// The right to write.
pub struct Writer<'a> {
    list: &'a LiveList,
    store: MutexGuard<'a, Option<Store>>,
}

impl LiveList {
    /// The first [`Self::writer`] opens the store.
    pub fn new(
        state_dir: PathBuf,
        is_in_fleet: bool,
        sha1_keys: bool,
        load: Load,
        publish: Publish,
    ) -> Self {
        let current = Mutex::new(Current {
            state: Err(String::new()),
            memtable: Arc::new(MemTable::empty(sha1_keys, Moment::now())),
            last_error: None,
            repair: None,
            untouched_at: Moment::now(),
        });
        let (store, published) = Default::default();
        Self { state_dir, is_in_fleet, store, current, published, load, publish }
    }

    /// Opens the store if it is not open. One that could not be read and is now gone is not begun
    /// anew, unless a fleet will fill it: its allows would be missing until the backup is restored.
    pub fn writer(&self) -> Result<Writer<'_>, LiveError> {
        let was_unreadable = lock(&self.current).state.as_ref().is_err_and(|it| !it.is_empty());
        if was_unreadable && !self.is_in_fleet && !store::exists(&self.state_dir) {
            let cause = format!(
                "in {}, the store was unreadable and is now gone (a restart begins an empty one)",
                self.state_dir.display()
            );
            if let Err(shown) = &mut lock(&self.current).state {
                shown.clone_from(&cause);
            }
            return Err(LiveError::Unreadable(cause));
        }
        self.writer_for_change()
    }

    /// Opens the store if it is not open, or begins one.
    pub fn writer_for_change(&self) -> Result<Writer<'_>, LiveError> {
        let mut writer = Writer { list: self, store: lock(&self.store) };
        if writer.store.is_none() {
            writer.open()?;
        }
        Ok(writer)
    }

    pub fn view(&self) -> Result<View, LiveError> {
        lock(&self.current).state.clone().map(View::of).map_err(LiveError::Unreadable)
    }

    pub fn memtable(&self) -> Arc<MemTable> {
        lock(&self.current).memtable.clone()
    }

    /// Without the fleet's part.
    pub fn status(&self) -> LiveStatus {
        let current = lock(&self.current);
        let (state, error) = match &current.state {
            Err(cause) => (LiveState::Unreadable, Some(cause.clone())),
            Ok(_) if current.memtable.is_awaited => {
                (LiveState::Awaited, current.last_error.clone())
            }
            Ok(_) => (LiveState::Current, current.last_error.clone()),
        };
        let (entries, fields) = (current.memtable.entries(), current.memtable.fields());
        LiveStatus { state, entries, fields, error, repair: current.repair.clone(), fleet: None }
    }

    /// Publishes the patterns that are in force, or waits a while for that to be needed. It needs
    /// no writer, which a fleet's silent server can hold up.
    pub fn expire_patterns(&self) {
        let (mut current, now) = (lock(&self.current), Moment::now());
        if current.memtable.patterns_hold.contains(&now) {
            let wait = current.memtable.patterns_hold.end.since(now).min(LONGEST_WAIT);
            drop(self.published.wait_timeout(current, wait));
        } else {
            let next = current.memtable.with_patterns_at(now);
            self.put_in_force(&mut current, next);
        }
    }

    /// Publishes the entries again, for settings that have changed.
    pub fn refresh(&self, sha1_keys: bool) {
        let (_store, current) = (lock(&self.store), self.memtable());
        let next = match self.view() {
            _ if current.sha1_keys == sha1_keys => MemTable::clone(&current),
            Ok(view) => view.memtable(sha1_keys),
            Err(_) => MemTable::empty(sha1_keys, Moment::now()),
        };
        self.put_in_force(&mut lock(&self.current), next);
    }

    fn put_in_force(&self, current: &mut Current, mut next: MemTable) {
        let is_half_filled = |state: &Arc<State>| self.is_in_fleet && !state.meta.has_synced;
        next.is_awaited = current.state.as_ref().map_or(true, is_half_filled);
        current.memtable = Arc::new(next);
        (self.publish)(current.memtable.clone());
        self.published.notify_all();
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
    fn open(&mut self) -> Result<(), LiveError> {
        let list = self.list;
        let (mut store, state, repair) = Store::open(&list.state_dir).inspect_err(|error| {
            let (mut current, cause) = (lock(&list.current), error.cause());
            if !matches!(error, LiveError::Busy) && current.state.as_ref().err() != Some(&cause) {
                tracing::error!("{}", LiveState::unreadable(&cause));
                current.state = Err(cause);
                let empty = MemTable::clone(&current.memtable);
                list.put_in_force(&mut current, empty);
            }
        })?;
        let (earlier_version, since) = (store.format_1_beside(), state.meta.committed_at);
        let state = Arc::new(state);
        let memtable = (list.load)(&View::of(state.clone()), list.memtable().sha1_keys);
        *self.store = Some(store);
        self.advance(state, memtable);
        repair.into_iter().for_each(|repair| list.note_repair(repair));
        // The entries serve even if they cannot be written now.
        _ = self.save(earlier_version, since);
        Ok(())
    }

    fn store(&mut self) -> &mut Store {
        self.store.as_mut().expect("a writer has opened it")
    }

    pub fn view(&self) -> View {
        self.list.view().expect("a writer has opened it")
    }

    fn advance(&self, state: Arc<State>, memtable: MemTable) {
        let mut current = lock(&self.list.current);
        current.state = Ok(state);
        self.list.put_in_force(&mut current, memtable);
    }

    /// Makes the memtable hold what is in force in this view.
    pub fn catch_up(&self, view: &View) {
        let current = self.list.memtable();
        if let Some(edits) = view.expiries_since(&current) {
            self.list.put_in_force(&mut lock(&self.list.current), current.with(&edits));
        }
    }

    /// Writes the files anew if they were deleted, replaced or written to.
    pub fn check_files(&mut self) -> Result<(), LiveError> {
        let now = Moment::now();
        if !self.store().is_untouched() {
            self.verify_files()?;
        }
        lock(&self.list.current).untouched_at = now;
        Ok(())
    }

    /// The same after reading them whole, which also finds a disk's own damage.
    pub fn verify_files(&mut self) -> Result<(), LiveError> {
        let (state, list) = (self.view().state, self.list);
        let found = self.store().verify(&state).inspect_err(|error| list.note_failure(error))?;
        let foreign = found.and_then(|Interference { foreign, cause }| {
            list.note_repair(Repair::new(cause, "memory", state.meta.committed_at, true));
            foreign
        });
        let since = lock(&list.current).untouched_at;
        self.save(foreign, since)
    }

    /// Writes the files if they need it, with what was changed in another store since that time:
    /// a command that finds no daemon acknowledges a change in whatever store it finds.
    fn save(&mut self, other: Option<State>, since: Moment) -> Result<(), LiveError> {
        let mut rows = Vec::new();
        if let Some(other) = other {
            rows.extend(other.rows_from("").filter(|row| row.stamp >= since));
            let steps = other.steps().filter(|it| it.origin.at >= since && it.more.is_none());
            let mut row = other.row_reader();
            let removals = steps.filter(|step| row(&step.key).is_none());
            rows.extend(removals.map(|it| Row::removal(it.key, &it.origin.by, it.origin.at)));
        }
        let is_untouched = self.store().is_untouched();
        let adopt = |batch: &mut Batch| {
            if !is_untouched {
                // Other old files may have come back too.
                batch.meta.erasures_passed_on = 0;
            }
            rows.retain(|row| batch.get(&row.key).is_none_or(|own| own.stamp < row.stamp));
            if !rows.is_empty() {
                batch.leave_fleet();
            }
            batch.merge_all(vec![(None, rows)]);
            Ok(())
        };
        self.commit(adopt, |_| Ok(()))
    }

    /// One transaction.
    pub fn write<T>(&mut self, work: impl FnOnce(&mut Batch) -> T) -> Result<T, LiveError> {
        self.write_confirmed(|batch| Ok(work(batch)), |_| Ok(()))
    }

    /// `confirm` runs when `work` has proved acceptable, just before the commit.
    pub fn write_confirmed<T>(
        &mut self,
        work: impl FnOnce(&mut Batch) -> Result<T, LiveError>,
        confirm: impl FnOnce(&mut Batch) -> Result<(), LiveError>,
    ) -> Result<T, LiveError> {
        self.check_files()?;
        self.commit(work, confirm)
    }

    fn commit<T>(
        &mut self,
        work: impl FnOnce(&mut Batch) -> Result<T, LiveError>,
        confirm: impl FnOnce(&mut Batch) -> Result<(), LiveError>,
    ) -> Result<T, LiveError> {
        let list = self.list;
        // Its time tells a change from the one before it.
        if self.view().state.meta.committed_at == Moment::now() {
            std::thread::sleep(Duration::from_millis(1));
        }
        let view = self.view();
        self.catch_up(&view);
        let (before, mut batch) = (list.memtable(), Batch::new(view.state.clone(), view.now));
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
