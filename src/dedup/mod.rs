//! Distinct lines of input of any size, in first-seen order: exactly, or through a filter.
//!
//! Input is read once, in numbered blocks. Threads split and hash blocks side by side, and take
//! turns, in block order, for whatever depends on earlier lines.
//!
#![doc = include_str!("README.md")]

mod approximate;
mod block;
mod exact;
mod fields;
mod input;
mod overflow;
mod piles;
mod printer;
mod record;
mod seen;
mod set;
mod shelf;
mod sift;
mod sketch;
mod source;
#[cfg(test)]
mod tests;

use std::io::Write;
use std::path::PathBuf;

pub use approximate::approximate;
pub use exact::exact;
pub use fields::{Column, Fields};
pub use source::Source;

/// A line may take an eighth of the memory, but at least this much.
const MIN_LINE_LIMIT: usize = 1 << 20;
/// Places within a block have 32 bits.
const MAX_LINE_LIMIT: usize = 1 << 30;
const MAX_BLOCK_BYTES: usize = 256 << 10;
const MIN_BLOCK_BYTES: usize = 64;

/// Where distinct lines go. With `None` they are only counted.
pub type Output<'a> = Option<&'a mut (dyn Write + Send)>;

/// What makes two lines the same. By default, all their bytes.
#[derive(Clone, Debug, Default)]
pub struct Comparison {
    /// Compare addresses and domains in canonical form.
    pub addresses: bool,
    /// Read rows of CSV or TSV, and compare these columns.
    pub fields: Option<Fields>,
}

impl Comparison {
    fn is_bytewise(&self) -> bool {
        !self.addresses && self.fields.is_none()
    }
}

#[derive(Clone, Debug)]
pub struct Job {
    pub comparison: Comparison,
    pub memory: usize,
    pub threads: usize,
    /// For what does not fit into `memory`. Files there have no names, so none can be left over.
    pub temporary_dir: PathBuf,
}

impl Job {
    /// Small enough to stay in a core's cache while it is worked on.
    fn block_bytes(&self) -> usize {
        (self.memory / 256 / self.threads.max(1)).clamp(MIN_BLOCK_BYTES, MAX_BLOCK_BYTES)
    }

    fn line_limit(&self) -> usize {
        (self.memory / 8).clamp(MIN_LINE_LIMIT, MAX_LINE_LIMIT)
    }

    /// The buffers of one set of piles, together.
    fn pile_buffer_bytes(&self) -> usize {
        (self.memory / 32).min(crate::spill::BUCKETS * crate::spill::PAGE_BYTES)
    }

    /// What is left for sets of lines, after the buffers and the program itself.
    fn set_bytes(&self) -> usize {
        let buffers = 2 * self.pile_buffer_bytes() + self.threads * 16 * self.block_bytes();
        let program = (self.memory / 4).min(16 << 20);
        self.memory.saturating_sub(buffers + program)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Counts {
    pub lines: u64,
    pub distinct: u64,
}
