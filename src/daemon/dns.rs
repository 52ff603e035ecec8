//! DNS lists over UDP and TCP.

use std::net::UdpSocket;
use std::sync::Arc;

use super::Shared;
use super::net::{Connection, Gate};

/// Starts threads or tasks that answer on this socket until the process ends. They must ask
/// [`Gate::admits`] about each sender. The socket is in blocking mode.
pub fn spawn_udp(
    _socket: UdpSocket,
    _gate: Arc<Gate>,
    _shared: Arc<Shared>,
) -> std::io::Result<()> {
    Ok(())
}

/// Serves one connection; [`super::net::converse`] does the reading and writing for a session.
pub async fn serve(_connection: Connection, _shared: Arc<Shared>) {}
