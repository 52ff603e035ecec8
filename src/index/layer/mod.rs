//! An index with a layer of changes over it, so that a change costs what it changes.

mod apply;
mod diff;
mod fold;
mod frames;
mod log;
mod places;
mod table;
#[cfg(test)]
mod tests;

pub use diff::Reread;
pub use table::Layered;
