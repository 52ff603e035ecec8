//! The HTTP interface and the admin page.

use std::sync::Arc;

use super::Shared;
use super::net::Connection;
use crate::catalog::Catalog;

/// What all HTTP connections share.
pub struct Handle;

/// Called once the lists are loaded, also when there is no HTTP socket. It may block.
pub fn start(_catalog: &Arc<Catalog>) -> anyhow::Result<Handle> {
    Ok(Handle)
}

/// Serves one connection. Access, TLS, idle time and draining are already taken care of.
pub async fn serve(_connection: Connection, _shared: Arc<Shared>) {}
