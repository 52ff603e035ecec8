//! Why an index cannot be read or written.

use std::io;

/// The most distinct records in one slot, all of which a look-up reads. A recipient's patterns
/// share a slot, and so do overlapping ranges.
pub const MAX_RECORDS_PER_SLOT: usize = 1000;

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
