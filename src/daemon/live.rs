//! Live entries in the running daemon.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Shared;
use super::net::Peer;
use crate::catalog::Catalog;

pub struct Handle;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {}

#[derive(Debug, Serialize, Deserialize)]
pub enum Response {}

/// Called once the lists are loaded and before any request is answered. It may block.
pub fn start(_catalog: &Arc<Catalog>) -> anyhow::Result<Handle> {
    Ok(Handle)
}

/// Answers on the control socket. It may block.
pub fn answer(request: Request, _peer: Peer, _shared: &Shared) -> anyhow::Result<Response> {
    match request {}
}
