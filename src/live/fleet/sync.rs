//! Bringing this node and the server to the same rows.

use super::server::Server;
use crate::live::LiveError;
use crate::live::batch::Outbox;
use crate::live::ledger::Turn;
use crate::live::row::Row;

const ROWS_PER_COMMIT: usize = 100_000;
const ROWS_PER_OFFER: usize = 5000;

/// Merges all that the server has got since the last time. Gives the id of the last event.
pub fn catch_up(turn: &Turn, server: &mut Server) -> Result<String, LiveError> {
    let cursor = turn.view()?.cursor()?;
    catch_up_from(turn, server, cursor)
}

pub fn catch_up_from(
    turn: &Turn,
    server: &mut Server,
    mut cursor: String,
) -> Result<String, LiveError> {
    loop {
        if cursor.is_empty() {
            cursor = reconcile(turn, server)?;
        }
        let Some(head) = server.head()? else {
            cursor.clear();
            continue;
        };
        if head == cursor {
            return Ok(cursor);
        }
        let (mut rows, mut passed) = (Vec::new(), Vec::new());
        for event in server.events_after(&cursor)? {
            if event.after != *passed.last().unwrap_or(&cursor) {
                break;
            }
            rows.extend(event.rows.lines().filter_map(parse));
            passed.push(event.id);
        }
        // With none, the stream was trimmed past us or the server has lost what we have seen.
        cursor = passed.last().cloned().unwrap_or_default();
        merge(turn, rows, &cursor)?;
        if passed.contains(&head) {
            return Ok(cursor);
        }
    }
}

fn parse(line: &str) -> Option<Row> {
    let row = Row::from_wire(line);
    if row.is_none() {
        tracing::warn!("the fleet's server holds something that is no live entry: {line:?}");
    }
    row
}

fn merge(turn: &Turn, rows: Vec<Row>, cursor: &str) -> Result<(), LiveError> {
    turn.write(|batch| {
        batch.set_cursor(cursor)?;
        rows.into_iter().try_for_each(|row| batch.merge(row))
    })
}

/// Gives each side what only the other has. What happens meanwhile follows in the stream, after
/// the event whose id this gives.
fn reconcile(turn: &Turn, server: &mut Server) -> Result<String, LiveError> {
    let head = server.prepare()?;
    let obsolete = pull(turn, server)?;
    let offered = push(turn, server)?;
    // Only now does the server hold the rows that replace them.
    server.forget(&obsolete)?;
    // What was offered lies after the head, and the cursor is stored when that has been read.
    if offered == 0 {
        merge(turn, Vec::new(), &head)?;
    }
    tracing::info!("compared all live entries with the fleet's, which lacked {offered} of ours");
    Ok(head)
}

/// Gives the server's rows that later ones have replaced.
fn pull(turn: &Turn, server: &mut Server) -> Result<Vec<String>, LiveError> {
    let (mut position, mut rows, mut obsolete) = (0, Vec::new(), Vec::new());
    loop {
        let lines;
        (position, lines) = server.scan(position)?;
        rows.extend(lines.iter().filter_map(|line| parse(line)));
        if position == 0 || rows.len() >= ROWS_PER_COMMIT {
            // The store takes them much faster in order.
            rows.sort_by(|one, other| one.key.cmp(&other.key));
            merge(turn, rows.clone(), "")?;
            let view = turn.view()?;
            for row in rows.drain(..) {
                if view.row(&row.key)?.as_ref() != Some(&row) {
                    obsolete.push(row.to_wire());
                }
            }
        }
        if position == 0 {
            return Ok(obsolete);
        }
    }
}

/// Tells how many rows the server lacked.
fn push(turn: &Turn, server: &mut Server) -> Result<usize, LiveError> {
    let (view, mut last_key, mut offered) = (turn.view()?, None, 0);
    loop {
        let mut rows = view.rows_after(last_key.as_deref(), ROWS_PER_OFFER)?;
        let lines = rows.iter().map(Row::to_wire).collect();
        let Some(last) = rows.pop() else { return Ok(offered) };
        last_key = Some(last.key);
        let new = server.lacking(lines)?;
        offered += new.len();
        if !new.is_empty() {
            server.append(&Outbox { new, obsolete: Vec::new() }, None)?;
        }
    }
}
