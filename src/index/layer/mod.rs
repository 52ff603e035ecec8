//! An index with a layer of changes over it, so that a change costs what it changes.

mod diff;
mod frames;
mod log;
mod table;
#[cfg(test)]
mod tests;
mod update;

pub use diff::Reread;
pub use table::Layered;
