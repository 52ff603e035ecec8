//! Bringing this node and the server to the same rows.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::server::Server;
use crate::live::batch::FleetWrite;
use crate::live::error::{LiveError, ServerError};
use crate::live::history::ChangeOrigin;
use crate::live::list::Writer;
use crate::live::row::Row;

const ROWS_PER_COMMIT: usize = 100_000;
const ROWS_PER_OFFER: usize = 5000;
/// A server that had to be filled so often in [`REFILL_WINDOW`] evicts keys or has no room.
const MAX_REFILLS: usize = 6;
const REFILL_WINDOW: Duration = Duration::from_secs(60);
/// How long such a server is then left alone.
const REFILL_PAUSE: Duration = Duration::from_secs(15);
/// How long to wait before purging a forgotten address that reappeared on the server. It lets a
/// node of version 0.3 read back what it wrote; at a gap it would write it again.
const PURGE_DELAY: Duration = Duration::from_secs(2);

/// What a node has noticed about the server.
#[derive(Default)]
pub struct ServerHealth {
    /// The recent times at which this node found the server without its rows, oldest first.
    refills: VecDeque<Instant>,
    /// When this node first found a forgotten address on the server.
    met_erased_at: Option<Instant>,
}

impl ServerHealth {
    fn note_refill(&mut self) {
        self.refills.retain(|at| at.elapsed() < REFILL_WINDOW);
        self.refills.push_back(Instant::now());
    }

    pub fn has_refilled_within(&self, span: Duration) -> bool {
        self.refills.back().is_some_and(|at| at.elapsed() < span)
    }

    fn check_eviction(&self) -> Result<(), LiveError> {
        if self.refills.len() >= MAX_REFILLS && self.has_refilled_within(REFILL_PAUSE) {
            return Err(ServerError::LosesKeys.into());
        }
        Ok(())
    }
}

/// Synchronises this node's store with the server, in both directions.
pub struct Syncer<'a, 'w> {
    pub writer: &'a mut Writer<'w>,
    pub server: &'a mut Server,
    pub health: &'a mut ServerHealth,
}

impl Syncer<'_, '_> {
    /// Merges all that the server has gained since the last call. Returns the id of the last event.
    pub fn catch_up(&mut self) -> Result<String, LiveError> {
        if self.health.met_erased_at.is_some_and(|at| at.elapsed() >= PURGE_DELAY) {
            self.reconcile()?;
            self.server.empty_stream()?;
            self.health.met_erased_at = None;
        }
        let cursor = self.writer.view().state.meta.cursor.clone();
        self.catch_up_from(cursor.unwrap_or_default())
    }

    pub fn catch_up_from(&mut self, mut cursor: String) -> Result<String, LiveError> {
        loop {
            self.health.check_eviction()?;
            let Some(head) = self.server.head()?.filter(|_| !cursor.is_empty()) else {
                cursor = self.reconcile()?;
                continue;
            };
            if head == cursor {
                return Ok(cursor);
            }
            let (mut changes, mut passed) = (Vec::new(), Vec::new());
            for event in self.server.events_after(&cursor)? {
                if event.after != *passed.last().unwrap_or(&cursor) {
                    break;
                }
                changes.push((event.origin, event.rows.lines().filter_map(parse).collect()));
                passed.push(event.id);
            }
            // If no event followed on, the stream was trimmed past us or the server has lost what
            // we have seen. The empty cursor then forces a full comparison.
            cursor = passed.last().cloned().unwrap_or_default();
            self.merge(changes, &cursor)?;
            if passed.contains(&head) {
                return Ok(cursor);
            }
        }
    }

    fn merge(
        &mut self,
        changes: Vec<(Option<ChangeOrigin>, Vec<Row>)>,
        cursor: &str,
    ) -> Result<(), LiveError> {
        let has_met_erased = self.writer.write(|batch| {
            batch.set_cursor(cursor);
            batch.merge_all(changes);
            batch.has_met_erased
        })?;
        if has_met_erased {
            self.health.met_erased_at.get_or_insert_with(Instant::now);
        }
        Ok(())
    }

    /// Compares all rows, and gives each side what only the other has. Returns the id of the event
    /// after which the stream holds whatever happened meanwhile.
    pub fn reconcile(&mut self) -> Result<String, LiveError> {
        let (was_empty, head) = (self.server.head()?.is_none(), self.server.prepare()?);
        let obsolete = self.pull()?;
        let mut offered = 0;
        let pushed = self.push(&mut offered);
        if was_empty || offered > 0 {
            self.health.note_refill();
        }
        pushed?;
        // Only now does the server hold the rows that replace them.
        self.server.delete(&obsolete)?;
        // What was offered lies after the head, and the cursor is stored when that has been read.
        if offered == 0 {
            self.merge(Vec::new(), &head)?;
        }
        tracing::info!(
            "compared all live entries with the fleet's, which lacked {offered} of ours"
        );
        Ok(head)
    }

    /// Merges the server's rows into the store. Returns those that later rows have replaced.
    fn pull(&mut self) -> Result<Vec<String>, LiveError> {
        let (mut position, mut rows, mut obsolete) = (0, Vec::new(), Vec::new());
        loop {
            let lines;
            (position, lines) = self.server.scan(position)?;
            rows.extend(lines.iter().filter_map(|line| parse(line)));
            if position == 0 || rows.len() >= ROWS_PER_COMMIT {
                // The store takes them much faster in order.
                rows.sort_by(|one, other| one.key.cmp(&other.key));
                self.merge(vec![(None, rows.clone())], "")?;
                let state = self.writer.view().state;
                let mut own = state.row_reader();
                let replaced = rows.drain(..).filter(|row| own(&row.key).as_ref() != Some(row));
                obsolete.extend(replaced.map(|row| row.to_wire()));
            }
            if position == 0 {
                return Ok(obsolete);
            }
        }
    }

    /// Sends the rows that the server lacks. `offered` counts them even if the write fails.
    fn push(&mut self, offered: &mut usize) -> Result<(), LiveError> {
        let state = self.writer.view().state;
        let mut rows = state.rows_from("").map(|row| row.to_wire()).peekable();
        while rows.peek().is_some() {
            let new = self.server.lacking(rows.by_ref().take(ROWS_PER_OFFER).collect())?;
            *offered += new.len();
            if !new.is_empty() {
                self.server.append(&FleetWrite { new, ..FleetWrite::default() }, None)?;
            }
        }
        Ok(())
    }
}

fn parse(line: &str) -> Option<Row> {
    let row = Row::from_wire(line);
    if row.is_none() {
        tracing::warn!("the fleet's server holds something that is no live entry: {line:?}");
    }
    row
}
