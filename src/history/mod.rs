//! Past hits, and how often each entry has matched. `docs/monitoring.md` describes it.
//!
//! The threads that answer mail put each `event` into the `queue`. The `recorder` packs events into
//! a `block`, which the `writer` appends to a file and `fleet` copies to the other nodes. Any
//! process can read those files as an [`Archive`], for `search`, `report` and `unused`.

mod archive;
mod block;
mod event;
mod filter;
mod first_seen;
mod fleet;
mod frame;
mod queue;
mod recorder;
mod report;
mod search;
mod time;
mod unused;
mod writer;

pub use archive::{Archive, Coverage, FOLDER, Usage};
pub use block::{Counts, OutcomeClass};
pub use event::{
    Event, IsErased, MessageOutcome, StoredCitation, StoredFact, StoredFinding, StoredItem,
    shortened,
};
pub use filter::references_in;
pub use first_seen::{FirstSeenRecorder, ListTable};
pub use fleet::share;
pub use queue::{CountUpdate, MessageResult};
pub use recorder::{History, HistoryStatus};
pub use report::{REPORT_PERIOD, Report};
pub use search::{Cursor, HitRow, HitsPage, PastDecisions, Search};
pub use time::{Time, in_words, parse_period, parse_since};
pub use unused::{
    ListCounts, UNUSED_PERIOD, UnusedEntry, UnusedFinder, UnusedPage, UnusedPeriod, UnusedQuery,
    UnusedSink,
};
pub use writer::Limits;
