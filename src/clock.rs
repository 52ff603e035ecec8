//! The current time, in whole seconds.

use std::time::UNIX_EPOCH;

/// The seconds since 1970.
pub fn unix_time() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
