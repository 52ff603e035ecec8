//! Records split into 256 buckets, kept in memory up to a budget and on disk beyond it.
//!
//! Records are opaque: the caller frames them. Within a bucket, one writer's records keep their
//! order.

mod buckets;
mod paged;
mod scratch;
#[cfg(test)]
mod tests;

pub use buckets::{BUCKETS, BucketReader, PAGE_BYTES, Spill, SpillWriter, pages};
pub use paged::{PageWriter, PagedSpill};
