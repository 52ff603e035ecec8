//! How much work a search may do on a thread that answers other connections.

use crate::wait::{Wait, WouldBlock};

/// In steps of an automaton, each of which takes about 5 ns.
const STEPS_WITHOUT_WAITING: usize = 30_000;

pub struct Budget {
    /// None if the search may take long.
    left: Option<usize>,
}

impl Budget {
    pub fn new(wait: Wait) -> Self {
        Self { left: (wait == Wait::Never).then_some(STEPS_WITHOUT_WAITING) }
    }

    /// To be called before the work is done.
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
