//! A share of the memory for messages under way.
//!
//! A message that finds none left is deferred. Closing its connection instead would make a mail
//! server that fails open accept it unchecked.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Each message has this much for certain, which holds ordinary mail.
const OWN_BYTES: usize = 16 << 10;
const SHARED_BYTES: usize = 64 << 20;

static TAKEN: AtomicUsize = AtomicUsize::new(0);

#[derive(Default)]
pub struct MemoryBudget {
    used: usize,
}

impl MemoryBudget {
    #[inline]
    pub fn take(&mut self, bytes: usize) -> bool {
        let beyond_own = (self.used + bytes).saturating_sub(OWN_BYTES.max(self.used));
        let add = |taken| Some(taken + beyond_own).filter(|&total| total <= SHARED_BYTES);
        let is_granted = beyond_own == 0 || TAKEN.fetch_update(Relaxed, Relaxed, add).is_ok();
        self.used += if is_granted { bytes } else { 0 };
        is_granted
    }
}

impl Drop for MemoryBudget {
    fn drop(&mut self) {
        if self.used > OWN_BYTES {
            TAKEN.fetch_sub(self.used - OWN_BYTES, Relaxed);
        }
    }
}
