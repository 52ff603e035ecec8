//! The file on disk: filters to hold in memory, and the exact table that confirms their hits.
//!
//! An entry is stored as a *record* under a 64-bit *slot*, the hash of what it matches. The top
//! bits of a slot choose one of up to 256 *parts*. Each part has a filter, and *blocks* of *rows*
//! that hold its records. A look-up asks the filter, and on "maybe" reads one block.
//!
#![doc = include_str!("format.md")]

mod alias;
mod block;
mod builder;
mod change;
mod contents;
mod draft;
mod error;
mod layer;
mod layout;
mod part;
mod reader;
mod record;
mod sink;
mod summary;
mod table;

pub use alias::{Alias, AliasKind};
pub use builder::{BuildOptions, Builder};
pub use change::Change;
pub use contents::{
    Contents, EntryKind, FieldContents, Form, PrefixLength, PrefixSet, RecipientKind, ScopeKind,
};
pub use draft::Draft;
pub use error::{Damage, IndexError, MAX_RECORDS_PER_SLOT, Unsupported};
pub use layer::{Layered, Reread};
pub use layout::{FORMAT_VERSION, is_index};
pub use part::DuplicateObserver;
pub use reader::Index;
pub use record::{EntryId, Record};
pub use sink::RecordSink;
pub use summary::{NextExpiry, SkippedLine, SkippedLines, Skips, Summary};
pub use table::{FetchError, Lookup, ScopeKey, Table, network_fingerprint};

#[cfg(test)]
mod tests;
