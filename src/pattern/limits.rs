//! The limits on patterns and on searches, and why a pattern is refused.

use crate::entry::Oversized;
use crate::wait::{Wait, WouldBlock};

/// The most patterns in one list.
pub const MAX_PATTERNS: usize = 100_000;
/// The most text in all patterns of one list.
pub const MAX_TOTAL_BYTES: usize = 8 * 1024 * 1024;
/// The most characters and class ranges in one pattern, with its counted repetitions written out.
pub const MAX_STEPS: usize = 1_000_000;
/// The same for all patterns in one list.
pub const MAX_TOTAL_STEPS: usize = 50_000_000;
/// The most characters that one counted repetition may stand for.
pub const MAX_REPEATED: usize = 2000;
/// The most look-arounds in one regex. Each takes a pass over the text.
pub const MAX_LOOK_AROUNDS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PatternError {
    #[error("the regex looks around more than {MAX_LOOK_AROUNDS} times; split it up")]
    LookAround,
    #[error("the regex uses a backreference, which is not supported; write out the alternatives")]
    Backreference,
    #[error("the regex is not valid at character {at}: {cause}; correct it or remove the line")]
    Syntax { at: usize, cause: String },
    #[error("the text holds only blanks and invisible characters; write a regex to find those")]
    Invisible,
    #[error(transparent)]
    Oversized(#[from] Oversized),
    #[error("the pattern expands to more than {MAX_STEPS} steps; use smaller counts in {{...}}")]
    TooComplex,
    #[error(
        "counts in {{...}} stand for more than {MAX_REPEATED} characters, which would let a long text stall the search; write * or + instead"
    )]
    TooRepetitive,
    #[error(
        "the list holds more than {MAX_PATTERNS} patterns; write plain addresses and domains where you can, or split the list"
    )]
    TooMany,
    #[error(
        "the list's patterns exceed {MAX_TOTAL_BYTES} bytes or {MAX_TOTAL_STEPS} steps in all; write plain addresses and domains where you can, or split the list"
    )]
    TooLarge,
}

/// The work that a search may do on a thread that answers other connections, in steps of an
/// automaton. A step takes about 5 ns.
const STEPS_WITHOUT_WAITING: usize = 30_000;

/// Counts a search's work, and stops one that may not wait before it takes long.
pub struct Budget {
    /// The steps left. `None` if the search may take long.
    left: Option<usize>,
}

impl Budget {
    pub fn new(wait: Wait) -> Self {
        Self { left: (wait == Wait::Never).then_some(STEPS_WITHOUT_WAITING) }
    }

    /// Takes steps from the budget. Call it before doing the work.
    #[inline]
    pub fn spend(&mut self, steps: usize) -> Result<(), WouldBlock> {
        if let Some(left) = &mut self.left {
            *left = left.checked_sub(steps).ok_or(WouldBlock::Work)?;
        }
        Ok(())
    }

    pub fn may_wait(&self) -> bool {
        self.left.is_none()
    }
}
