//! Reading the store of version 0.3 and earlier, a redb database.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use redb::backends::FileBackend;
use redb::{
    Builder, ConcurrencyMode, DatabaseError, ReadableDatabase, ReadableTable, TableDefinition,
};

use super::batch::WriteBatch;
use super::error::{LiveError, OpenError};
use super::history::HistoryStep;
use super::row::Row;
use super::state::State;
use super::timestamp::Timestamp;

pub const FILE_NAME: &str = "live.redb";
const CACHE_BYTES: usize = 4 << 20;
const ROWS: TableDefinition<&str, &str> = TableDefinition::new("rows");
const HISTORY: TableDefinition<u64, &str> = TableDefinition::new("history");
const NUMBERS: TableDefinition<&str, u64> = TableDefinition::new("numbers");
const CURSOR: TableDefinition<(), &str> = TableDefinition::new("cursor");

/// Reads and verifies the whole file, without changing it. Returns `None` if there is none.
pub fn read(folder: &Path) -> Result<Option<State>, LiveError> {
    let path = folder.join(FILE_NAME);
    if !path.try_exists()? {
        return Ok(None);
    }
    // redb reads some pages before it has verified them, and can panic on damage.
    let state = std::panic::catch_unwind(|| open(&path)).unwrap_or(Err(anyhow!("it is damaged")));
    state.map(Some).map_err(|cause| OpenError::Format1 { path, cause }.into())
}

fn open(path: &Path) -> Result<State> {
    let mut builder = Builder::new();
    builder.set_concurrency_mode(ConcurrencyMode::SingleWriter).set_cache_size(CACHE_BYTES);
    match builder.set_check_integrity_on_open(true).open_read_only(path) {
        // The database was not closed, and must not be changed, so a copy is repaired.
        Err(DatabaseError::RepairAborted) => {
            let mut copy = tempfile::tempfile_in(path.with_file_name("."))?;
            io::copy(&mut File::open(path)?, &mut copy)?;
            convert(&builder.create_with_backend(FileBackend::new(copy))?)
        }
        database => convert(&database?),
    }
}

fn convert(database: &impl ReadableDatabase) -> Result<State> {
    let transaction = database.begin_read()?;
    let format = transaction.open_table(NUMBERS)?.get("format")?.map(|number| number.value());
    ensure!(format == Some(1), "it is no store of live entries");
    let (mut rows, mut steps) = (Vec::new(), Vec::new());
    for pair in transaction.open_table(ROWS)?.iter()? {
        let (key, value) = pair?;
        rows.push(Row::from_parts(key.value(), value.value()).context("a row is damaged")?);
    }
    for pair in transaction.open_table(HISTORY)?.iter()? {
        steps.push(HistoryStep::of_format_1(serde_json::from_str(pair?.1.value())?));
    }
    let mut state = State::default();
    if let Some(cursor) = transaction.open_table(CURSOR)?.get(())? {
        // The rows are compared with the server's once more, which may hold forgotten addresses.
        state.meta.cursor = Some(String::new());
        state.meta.has_synced = !cursor.value().is_empty() || !rows.is_empty();
    }
    let state = Arc::new(state);
    let mut batch = WriteBatch::new(state.clone(), Timestamp::now());
    batch.import(rows, steps);
    Ok(state.with(&batch.finish()))
}
