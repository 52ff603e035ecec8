//! A verdict with its reasons, from a trace of the engine's own search.
//!
//! Typed or pasted text becomes a [`Question`]. `judge` answers it with an [`Explanation`], which
//! has each `cause` of the verdict, and a `suggestion` for each entry that would turn it round.

mod cause;
mod example;
mod explanation;
mod judge;
mod question;
mod recorded;
mod suggestion;

pub use cause::{Cause, Fix, FixKind};
pub use example::{FILLERS, Filler, matching_anything};
pub use explanation::Explanation;
pub use judge::explain;
pub use question::{Details, Input, MAX_BOUNCE_BYTES, Question, QuestionError};
pub use recorded::RecallError;
pub use suggestion::{Suggestion, shell_word};
