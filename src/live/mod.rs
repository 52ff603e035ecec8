//! Entries that are added while the daemon runs. `docs/live.md` and `docs/fleet.md` describe them.
//!
//! A [`Change`] is checked and turned into rows (`plan`), which a transaction (`batch`) merges into
//! the `state`. That is written to disk (`store`, `format`), and then the [`MemTable`] that look-ups
//! read follows (`list`). In a fleet the same rows travel through the server, and every node merges
//! them in the same way.
//!
#![doc = include_str!("fleet.md")]

mod batch;
mod change;
mod erasure;
mod error;
mod fleet;
mod format;
mod format_1;
mod history;
mod list;
mod memtable;
mod moment;
mod plan;
mod row;
mod service;
mod slot_map;
mod sorted_map;
mod state;
mod status;
mod store;
mod undo;
mod view;

pub use change::{Change, LiveEntry, MAX_CHANGE_ENTRIES, Tally, parse_subject};
pub use erasure::Erasures;
pub use error::LiveError;
pub use fleet::{FleetOptions, FleetUrl};
pub use history::{Deed, Event};
pub use memtable::{FINAL_SOURCE, MemTable};
pub use moment::Moment;
pub use plan::check_remark;
pub use row::{PANEL_AUTHOR, Row};
pub use service::{Live, Options};
pub use status::{FleetStatus, LiveState, LiveStatus, Repair};
pub use store::patiently;
pub use undo::{Undo, Undone};
pub use view::{Filter, Page, View};

#[cfg(test)]
mod tests;

/// The name of the list that holds the entries made with `add`.
pub const LIVE_LIST: &str = "live";
