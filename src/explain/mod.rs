//! A verdict with its reasons, from a trace of the engine's own search.

mod example;
mod explanation;
mod question;
mod suggestion;

pub use example::{FILLERS, Filler, matching_anything};
pub use explanation::Explanation;
pub use question::{Input, Question, QuestionError, explain};
pub use suggestion::{Suggestion, shell_word};
