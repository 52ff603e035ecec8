//! Compiling lists and alias tables into an index, and the checks on their entries.

mod admit;
mod aliases;
mod appended;
pub mod guard;
mod job;
pub mod lint;
mod options;

pub use admit::{SourceTally, admitted};
pub use appended::{Appended, whole_lines};
pub use job::{Job, Parsed, Update};
pub use options::{CompileError, CompileOptions, FirstProblem, RecipientTable, SourceFile};
