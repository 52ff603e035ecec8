//! The file on disk: filters to hold in memory, and the exact table that confirms their hits.
//!
#![doc = include_str!("format.md")]

mod alias;
mod attributes;
mod block;
mod builder;
mod change;
mod contents;
mod draft;
mod feeder;
mod id;
mod layer;
mod layout;
mod part;
mod reader;
mod record;
mod slot;
mod summary;
mod table;

use std::io;

pub use alias::{Alias, AliasKind};
pub use builder::{BuildOptions, Builder};
pub use change::Change;
pub use contents::{
    Contents, EntryKind, FieldContents, Form, PrefixLength, PrefixSet, RecipientKind, ScopeKind,
};
pub use draft::Draft;
pub use feeder::Feeder;
pub use id::EntryId;
pub use layer::{Layered, Reread};
pub use layout::{FORMAT_VERSION, is_index};
pub use part::{DuplicateObserver, MAX_RECORDS_PER_SLOT};
pub use reader::Index;
pub use record::Record;
pub use slot::{Lookup, ScopeKey, network_fingerprint};
pub use summary::{SkippedLine, SkippedLines, Skips, Summary};
pub use table::{FetchError, Table};

#[derive(Debug, thiserror::Error)]
pub enum IndexError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the index is damaged ({0}); compile or copy it again")]
    Damaged(&'static str),
    #[error("the index {0}; upgrade bloomgate, or compile the list again with this version")]
    Unsupported(String),
    #[error(
        "one recipient has more than {MAX_RECORDS_PER_SLOT} patterns, or as many ranges overlap, \
         among them `{0}`; replace them with addresses, domains or CIDR blocks"
    )]
    Crowded(String),
}

#[cfg(test)]
mod tests;
