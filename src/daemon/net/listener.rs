//! Opening the sockets that the settings name.

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs, UdpSocket};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use socket2::{Domain, Type};

use super::unix::{self, Ownership, SocketFile};
use super::{AccessControl, Inherited};
use crate::config::{ListenSettings, Protocol, Socket};

/// The length of the accept queue. The kernel lowers it to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;

pub struct Listener {
    pub(super) socket: socket2::Socket,
    pub(super) file: Option<SocketFile>,
    /// The socket's real address, with the port that the kernel chose in place of port 0.
    pub(super) bound: Socket,
    pub(super) access: Arc<AccessControl>,
}

impl Listener {
    /// Opens all sockets. Those from systemd replace the ones that the settings name for their
    /// protocol.
    pub fn open_all(
        settings: &ListenSettings,
        inherited: Vec<Inherited>,
    ) -> Result<Vec<(Protocol, Self)>> {
        let replaced: Vec<_> = inherited.iter().map(|socket| socket.protocol).collect();
        let mut all = Vec::new();
        for Inherited { protocol, is_tls, socket } in inherited {
            let name = address_of(&socket, is_tls)?;
            let mut listener = Self::new(Some(protocol), name, socket, None)?;
            Arc::get_mut(&mut listener.access).expect("it is new").is_configured = false;
            all.push((protocol, listener));
        }
        for (protocol, endpoint) in settings.all() {
            if !replaced.contains(&protocol) && (!settings.is_default || replaced.is_empty()) {
                let socket = &endpoint.socket;
                let opened = Self::open(protocol, socket, settings)
                    .with_context(|| format!("cannot listen for {protocol} on {socket}"))?;
                all.extend(opened.into_iter().map(|listener| (protocol, listener)));
            }
        }
        for (_, listener) in &all {
            listener.access.apply(listener.access.prepare(settings)?);
        }
        Ok(all)
    }

    /// Checks the sockets in the settings without opening them, and returns their access controls.
    pub fn check_all(settings: &ListenSettings) -> Result<Vec<Arc<AccessControl>>> {
        settings
            .all()
            .map(|(protocol, endpoint)| {
                let is_local = match &endpoint.socket {
                    Socket::Unix(_) => Ownership::of(settings).map(|_| true)?,
                    Socket::Inet { host, port, .. } => is_loopback(resolve(host, *port)?),
                };
                let access = AccessControl::new(Some(protocol), endpoint.socket.clone(), is_local);
                access.prepare(settings).map(|_| access.into())
            })
            .collect()
    }

    /// A Unix socket that only the daemon's user can use.
    pub fn private(path: &Path) -> Result<Self> {
        Self::unix(None, path, &Ownership::PRIVATE)
            .with_context(|| format!("cannot listen on {}", path.display()))
    }

    fn open(protocol: Protocol, name: &Socket, settings: &ListenSettings) -> Result<Vec<Self>> {
        let address = match name {
            Socket::Unix(path) => {
                return Ok(vec![Self::unix(Some(protocol), path, &Ownership::of(settings)?)?]);
            }
            Socket::Inet { host, port, .. } => resolve(host, *port)?,
        };
        let mut sockets = vec![bind(address, Type::STREAM)?];
        sockets[0].listen(BACKLOG)?;
        if protocol == Protocol::Dns && !name.is_tls() {
            let same_port = sockets[0].local_addr()?.as_socket().expect("it is a TCP socket");
            sockets.push(bind(same_port, Type::DGRAM)?);
        }
        sockets.into_iter().map(|it| Self::new(Some(protocol), name.clone(), it, None)).collect()
    }

    fn unix(protocol: Option<Protocol>, path: &Path, ownership: &Ownership) -> Result<Self> {
        let (socket, file) = unix::bind(path, ownership)?;
        socket.listen(BACKLOG)?;
        Self::new(protocol, Socket::Unix(path.into()), socket, Some(file))
    }

    fn new(
        protocol: Option<Protocol>,
        name: Socket,
        socket: socket2::Socket,
        file: Option<SocketFile>,
    ) -> Result<Self> {
        let address = socket.local_addr()?.as_socket();
        let is_local = address.is_none_or(is_loopback);
        let bound =
            if address.is_some() { address_of(&socket, name.is_tls())? } else { name.clone() };
        Ok(Self {
            socket,
            file,
            bound,
            access: Arc::new(AccessControl::new(protocol, name, is_local)),
        })
    }

    pub fn access(&self) -> Arc<AccessControl> {
        self.access.clone()
    }

    pub fn is_udp(&self) -> bool {
        self.socket.r#type().is_ok_and(|kind| kind == Type::DGRAM)
    }

    pub fn into_udp(self) -> std::io::Result<UdpSocket> {
        self.socket.set_nonblocking(false)?;
        Ok(self.socket.into())
    }
}

/// Resolves a host name. It prefers IPv4, which mail servers always try for `localhost`.
fn resolve(host: &str, port: u16) -> Result<SocketAddr> {
    let addresses = (host, port).to_socket_addrs().into_iter().flatten();
    addresses.min_by_key(SocketAddr::is_ipv6).with_context(|| format!("{host} has no address"))
}

fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

fn bind(address: SocketAddr, kind: Type) -> std::io::Result<socket2::Socket> {
    let socket = socket2::Socket::new(Domain::for_address(address), kind, None)?;
    socket.set_reuse_address(kind == Type::STREAM)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.bind(&address.into())?;
    Ok(socket)
}

fn address_of(socket: &socket2::Socket, is_tls: bool) -> Result<Socket> {
    let address = socket.local_addr()?;
    Ok(match address.as_socket() {
        Some(inet) => Socket::Inet { host: inet.ip().to_string(), port: inet.port(), is_tls },
        None => Socket::Unix(address.as_pathname().unwrap_or(Path::new("@")).into()),
    })
}

impl fmt::Display for Listener {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.bound, if self.is_udp() { " (UDP)" } else { "" })
    }
}
