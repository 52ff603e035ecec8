//! An index with a layer of changes over it. Applying a change takes time in proportion to the
//! change, not to the index.

mod diff;
mod frames;
mod log;
mod table;
#[cfg(test)]
mod tests;
mod update;

pub use diff::Reread;
pub use table::Layered;
