//! What is compared, and how the memory limit is divided.

use std::io::Write;
use std::path::PathBuf;

use super::fields::Fields;

/// A line may take an eighth of the memory, but at least this much.
pub(super) const MIN_LINE_LIMIT: usize = 1 << 20;
/// No line may be longer than this, since offsets within a block have 32 bits.
const MAX_LINE_LIMIT: usize = 1 << 30;
pub(super) const MAX_BLOCK_BYTES: usize = 256 << 10;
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
    pub(super) fn is_bytewise(&self) -> bool {
        !self.addresses && self.fields.is_none()
    }
}

/// What to compare, and the resources for it.
#[derive(Clone, Debug)]
pub struct Job {
    pub comparison: Comparison,
    pub memory: usize,
    pub threads: usize,
    /// The folder for what does not fit into `memory`. Files there have no names, so none can be
    /// left over.
    pub temporary_dir: PathBuf,
}

impl Job {
    /// The size of a block: small enough to stay in a core's cache while it is worked on.
    pub(super) fn block_bytes(&self) -> usize {
        (self.memory / 256 / self.threads.max(1)).clamp(MIN_BLOCK_BYTES, MAX_BLOCK_BYTES)
    }

    /// The length of the longest line that is accepted.
    pub(super) fn line_limit(&self) -> usize {
        (self.memory / 8).clamp(MIN_LINE_LIMIT, MAX_LINE_LIMIT)
    }

    /// The size of the write buffers of all partitions together.
    pub(super) fn partition_buffer_bytes(&self) -> usize {
        (self.memory / 32).min(crate::spill::BUCKETS * crate::spill::PAGE_BYTES)
    }

    /// The memory left for sets of lines, after the buffers and the program itself.
    pub(super) fn set_bytes(&self) -> usize {
        let buffers = 2 * self.partition_buffer_bytes() + self.threads * 16 * self.block_bytes();
        let program = (self.memory / 4).min(16 << 20);
        self.memory.saturating_sub(buffers + program)
    }
}

/// How many lines were read, and how many of them were distinct.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Counts {
    pub lines: u64,
    pub distinct: u64,
}
