//! The database file, and its tables.

use std::fs::{self, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::Context;
use redb::backends::FileBackend;
use redb::{
    Builder, ConcurrencyMode, Database, DatabaseError, ReadOnlyDatabase, ReadTransaction,
    ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction,
};
use rustix::fs::{Mode, OFlags};

use super::LiveError;
use crate::parallel::lock;

const FILE_NAME: &str = "live.redb";
const FORMAT_VERSION: u64 = 1;
/// Look-ups never read the file, so this only has to serve changes.
const CACHE_BYTES: usize = 4 << 20;
const PATIENCE: Duration = Duration::from_secs(60);
const RETRY_PERIOD: Duration = Duration::from_millis(20);

/// [`super::row::Row::key`] to [`super::row::Row::value`].
pub const ROWS: TableDefinition<&str, &str> = TableDefinition::new("rows");
/// [`super::row::Row::due_times`], each with the key of its row.
pub const DUE: TableDefinition<(u64, &str), ()> = TableDefinition::new("due");
/// Numbered events, as JSON.
pub const HISTORY: TableDefinition<u64, &str> = TableDefinition::new("history");
pub const NUMBERS: TableDefinition<&str, u64> = TableDefinition::new("numbers");
/// The last event of the fleet's stream that is merged here, or nothing. The row is there once the
/// store has been part of a fleet.
pub const CURSOR: TableDefinition<(), &str> = TableDefinition::new("cursor");

const FORMAT: &str = "format";
/// Counts commits.
pub const GENERATION: &str = "generation";

/// The one writer of a state directory's store. Other processes may read beside it.
pub struct Store {
    path: PathBuf,
    /// Nothing after a failure, which only opening the file again cures.
    database: Mutex<Option<Database>>,
}

fn builder() -> Builder {
    let mut builder = Builder::new();
    builder.set_concurrency_mode(ConcurrencyMode::SingleWriter).set_cache_size(CACHE_BYTES);
    builder
}

impl Store {
    pub fn open(state_dir: &Path) -> Result<Self, LiveError> {
        let store = Self { path: state_dir.join(FILE_NAME), database: Mutex::default() };
        if !store.path.try_exists()? {
            create(state_dir, &store.path)?;
        }
        store.with(|_| Ok(()))?;
        Ok(store)
    }

    fn with<T>(
        &self,
        work: impl FnOnce(&Database) -> Result<T, LiveError>,
    ) -> Result<T, LiveError> {
        let mut slot = lock(&self.database);
        let database = slot.take().map_or_else(|| open_for_writing(&self.path), Ok)?;
        let done = work(&database)?;
        *slot = Some(database);
        Ok(done)
    }

    pub fn begin_read(&self) -> Result<ReadTransaction, LiveError> {
        self.with(|database| Ok(database.begin_read()?))
    }

    /// Callers take turns, so this never waits.
    pub fn begin(&self) -> Result<WriteTransaction, LiveError> {
        self.with(begin)
    }

    /// To be called when a transaction has failed.
    pub fn reopen(&self) {
        let mut slot = lock(&self.database);
        if let Some(database) = slot.take() {
            // It reports the failure that is known already.
            _ = database.close();
        }
        // Closing it properly gives back the room that the failed transaction took.
        drop(open_for_writing(&self.path));
        // Whoever needs the store next tries again, and is told if that fails.
        *slot = open_for_writing(&self.path).ok();
    }
}

fn begin(database: &Database) -> Result<WriteTransaction, LiveError> {
    let mut transaction = database.begin_write()?;
    // Or else a start after a crash would have to walk the whole file.
    transaction.set_quick_repair(true);
    Ok(transaction)
}

/// The file gets its name when it is whole, and belongs to the owner of the directory: root may
/// add the first entry for a daemon that runs as another user.
fn create(state_dir: &Path, path: &Path) -> Result<(), LiveError> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(state_dir)?;
    let draft = tempfile::Builder::new().prefix(FILE_NAME).tempfile_in(state_dir)?;
    if rustix::process::geteuid().is_root() {
        let folder = state_dir.metadata()?;
        fchown(draft.as_file(), Some(folder.uid()), Some(folder.gid()))?;
    }
    let database = builder().create_with_backend(FileBackend::new(draft.reopen()?))?;
    let transaction = begin(&database)?;
    transaction.open_table(NUMBERS)?.insert(FORMAT, FORMAT_VERSION)?;
    transaction.open_table(ROWS)?;
    transaction.open_table(DUE)?;
    transaction.open_table(HISTORY)?;
    transaction.open_table(CURSOR)?;
    transaction.commit()?;
    database.close()?;
    match draft.persist_noclobber(path) {
        Err(lost) if lost.error.kind() != std::io::ErrorKind::AlreadyExists => Err(lost.error)?,
        _ => Ok(File::open(state_dir)?.sync_all()?),
    }
}

fn open_for_writing(path: &Path) -> Result<Database, LiveError> {
    // Root must not write where a link of the daemon's user points.
    let flags = OFlags::RDWR | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let file = rustix::fs::open(path, flags, Mode::empty()).map_err(std::io::Error::from)?;
    let database = builder().create_with_backend(FileBackend::new(file.into()))?;
    check_format(&database)?;
    Ok(database)
}

fn check_format(database: &impl ReadableDatabase) -> Result<(), LiveError> {
    match number(&database.begin_read()?.open_table(NUMBERS)?, FORMAT)? {
        FORMAT_VERSION => Ok(()),
        other => Err(LiveError::Format(other)),
    }
}

pub fn number(table: &impl ReadableTable<&'static str, u64>, name: &str) -> Result<u64, LiveError> {
    Ok(table.get(name)?.map_or(0, |number| number.value()))
}

/// Nothing if there is no store.
pub fn open_for_reading(state_dir: &Path) -> Result<Option<ReadOnlyDatabase>, LiveError> {
    let path = state_dir.join(FILE_NAME);
    if !path.try_exists()? {
        return Ok(None);
    }
    let database = match builder().open_read_only(&path) {
        Err(DatabaseError::RepairAborted) => {
            // Its writer has ended without closing it.
            open_for_writing(&path)?.close()?;
            builder().open_read_only(&path)?
        }
        opened => opened?,
    };
    check_format(&database)?;
    Ok(Some(database))
}

/// Tries again while another process has the store open. A fault of the file names it.
pub fn patiently<T>(
    state_dir: &Path,
    attempt: impl Fn() -> Result<T, LiveError>,
) -> anyhow::Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt() {
            Err(LiveError::Busy) if Instant::now() < deadline => std::thread::sleep(RETRY_PERIOD),
            Err(error @ (LiveError::Store(_) | LiveError::Format(_))) => {
                return Err(error).context(state_dir.join(FILE_NAME).display().to_string());
            }
            result => return Ok(result?),
        }
    }
}
