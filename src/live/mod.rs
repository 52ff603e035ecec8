//! Entries that are added while the daemon runs. `docs/live.md` and `docs/fleet.md` describe them.
//!
//! A [`Change`] is checked and turned into rows (`plan`), which are merged into the store on disk
//! (`batch`) and then into the [`MemTable`] in memory that look-ups read (`ledger`). In a fleet the
//! same rows travel through the server, and every node merges them in the same way.

mod batch;
mod change;
mod error;
mod fleet;
mod keeper;
mod ledger;
mod memtable;
mod moment;
mod plan;
mod row;
mod slot_map;
mod status;
mod store;
mod view;

pub use change::{Change, LiveEntry, MAX_CHANGE_ENTRIES, Tally, parse_subject};
pub use error::LiveError;
pub use fleet::{FleetOptions, FleetUrl};
pub use keeper::{Live, Options};
pub use memtable::{FINAL_SOURCE, MemTable};
pub use moment::Moment;
pub use plan::check_remark;
pub use row::{PANEL_AUTHOR, Row};
pub use status::{FleetStatus, LiveStatus};
pub use store::patiently;
pub use view::{Deed, Event, Filter, Page, View};

#[cfg(test)]
mod tests;
