//! `explain` against the lists that are really loaded.

use serde::{Deserialize, Serialize};

use super::Shared;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {}

#[derive(Debug, Serialize, Deserialize)]
pub enum Response {}

/// Answers on the control socket. It may block.
pub fn answer(request: Request, _shared: &Shared) -> anyhow::Result<Response> {
    match request {}
}
