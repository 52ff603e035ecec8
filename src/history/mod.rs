//! Past hits, and how often each entry has matched. `docs/history.md` describes it.
//!
//! Threads that answer leave each `event` in the `queue`. The `recorder` packs them into a
//! `block`, which the `writer` appends to a file and `fleet` copies to the other nodes. Any process
//! reads those files as an [`Archive`], for `search`, `report` and `unused`.

mod archive;
mod block;
mod event;
mod first_seen;
mod fleet;
mod frame;
mod html;
mod queue;
mod recorder;
mod report;
mod search;
mod time;
mod unused;
mod wanted;
mod writer;

pub use archive::{Archive, FOLDER, Usage, Watch};
pub use block::{Class, Counts};
pub use event::{Citation, Event, Fact, Finding, IsErased, MessageOutcome, TextKind, shortened};
pub use first_seen::{ListTable, note_entries};
pub use fleet::share;
pub use queue::{Decided, Tally};
pub use recorder::{History, HistoryStatus};
pub use report::{REPORT_PERIOD, Report};
pub use search::{Cursor, Explained, HitRow, HitsPage, Search};
pub use time::{Time, in_words, parse_period};
pub use unused::{
    ListCounts, Sink, UNUSED_PERIOD, Unused, UnusedEntry, UnusedPage, UnusedQuery, Window,
};
pub use writer::Limits;
