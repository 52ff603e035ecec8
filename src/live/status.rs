//! How the store and the fleet are, for `status`, `doctor` and the metrics.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Moment;
use crate::entry::FieldSet;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LiveStatus {
    pub entries: usize,
    /// What they can match.
    #[serde(default)]
    pub fields: FieldSet,
    /// Why the last write to the store failed.
    pub error: Option<String>,
    pub fleet: Option<FleetStatus>,
}

impl fmt::Display for LiveStatus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "live entries: {}", self.entries)?;
        if !self.fields.is_empty() {
            write!(f, " ({})", self.fields)?;
        }
        self.error.iter().try_for_each(|error| write!(f, "; the last change failed: {error}"))?;
        self.fleet.iter().try_for_each(|fleet| write!(f, "\n{fleet}"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FleetStatus {
    /// Without a password.
    pub server: String,
    /// When this node last had all of the server's entries.
    pub in_step_at: Option<Moment>,
    /// Why it does not follow the server now.
    pub error: Option<String>,
}

impl FleetStatus {
    pub fn is_in_step(&self) -> bool {
        self.in_step_at.is_some() && self.error.is_none()
    }
}

impl fmt::Display for FleetStatus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "fleet at {}: ", self.server)?;
        match (&self.error, self.in_step_at) {
            (None, Some(_)) => f.write_str("in step"),
            (None, None) => f.write_str("catching up"),
            (Some(error), Some(then)) => write!(f, "out of step since {then}: {error}"),
            (Some(error), None) => write!(f, "not reached yet: {error}"),
        }
    }
}
