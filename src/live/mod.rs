//! Entries that are added while the daemon runs. `docs/live.md` describes them.
//!
//! `plan` checks a [`Change`] and turns it into rows, and a `batch` merges those into the `state`.
//! `list` then writes the new state to disk (`store`, `format`) and publishes a new [`MemTable`],
//! which is what look-ups read. In a fleet the same rows travel through the server, and every node
//! merges them in the same way.
//!
#![doc = include_str!("fleet.md")]

mod batch;
mod change;
mod erasure;
mod error;
mod fleet;
mod format;
mod format_1;
mod good_mail;
mod history;
mod learned;
mod list;
mod memtable;
mod plan;
mod row;
mod service;
mod slot_map;
mod sorted_map;
mod state;
mod status;
mod store;
mod timestamp;
mod undo;
mod view;

pub use change::{Change, LiveEntry, MAX_CHANGE_ENTRIES, Tally, parse_entry_name};
pub use erasure::Erasures;
pub use error::LiveError;
pub use fleet::{FleetOptions, FleetUrl};
pub use good_mail::GoodMail;
pub use history::{EventKind, LiveEvent};
pub use learned::Learning;
pub use memtable::{FINAL_SOURCE, MemTable};
pub use plan::{Keeps, check_note};
pub use row::{PANEL_AUTHOR, Row};
pub use service::{Live, LiveOptions};
pub use status::{FleetStatus, LiveState, LiveStatus, Repair};
pub use store::retry_while_busy;
pub use timestamp::Timestamp;
pub use undo::{Undo, Undone};
pub use view::{Filter, Lists, Page, View};

#[cfg(test)]
mod tests;

/// The name of the list that holds the entries made with `add`.
pub const LIVE_LIST: &str = "live";
/// The name of the list that holds the entries made with `learn`.
pub const LEARNED_LIST: &str = "learned";

/// Whether the named list is kept in the live store, and not in a list file.
pub fn is_stored_list(name: &str) -> bool {
    name == LIVE_LIST || name == LEARNED_LIST
}
