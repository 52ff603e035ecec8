//! The `[history]` section.

use std::time::Duration;

use anyhow::{Context, Result};
use bytesize::ByteSize;

use crate::history::Limits;

const MAX_KEEP: Duration = Duration::from_hours(3660 * 24);
const LEAST_SIZE: ByteSize = ByteSize::mb(1);

#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HistorySection {
    keep: Option<String>,
    max_size: Option<String>,
}

impl HistorySection {
    pub fn into_limits(self) -> Result<Limits> {
        let keep = self.keep.as_deref().unwrap_or("30d");
        let max_size = self.max_size.as_deref().unwrap_or("1 GB");
        let time = humantime::parse_duration(keep).ok().filter(|time| *time <= MAX_KEEP);
        let size = max_size.parse::<ByteSize>().ok().filter(|size| *size >= LEAST_SIZE);
        Ok(Limits {
            keep: time.with_context(|| {
                format!(
                    "keep: {keep:?} is no time of up to ten years; write one such as \"30d\", or \"0s\" to keep none"
                )
            })?,
            max_bytes: size.map(|size| size.0).with_context(|| {
                format!("max_size: {max_size:?} is no size of 1 MB or more; write one such as \"500 MB\"")
            })?,
        })
    }
}
