//! Finding sockets in a mail server's settings, and telling where they lead.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::sync::LazyLock;

use regex::Regex;

use crate::config::Socket;
use crate::text::regex;

/// Finds the sockets that a text names, in the spellings of all four mail servers.
pub fn sockets_in(text: &str) -> Vec<Socket> {
    static SPELLINGS: LazyLock<Regex> = LazyLock::new(|| {
        regex(
            r#"(?x) (?:inet6?|tcp): ( [0-9]+@[^\s,]+ | (?:\[[^\]]*\]|[^\s:,]+):[0-9]+ )
              | (?:unix:|local:|readsocket\{) ( [^\s,:"'{}]+ ) (?:[\s,"'}]|:\w+(?:[\s,]|$)|$)"#,
        )
    });
    let socket = |found: regex::Captures| match found.get(1) {
        Some(place) => format!("inet:{}", place.as_str()).parse().ok(),
        None => Some(Socket::Unix(found[2].into())),
    };
    SPELLINGS.captures_iter(text).filter_map(socket).collect()
}

/// Whether a client that connects to `named` arrives at `ours`.
pub fn leads_to(named: &Socket, ours: &Socket) -> bool {
    match (named, ours) {
        (Socket::Unix(named), Socket::Unix(ours)) => {
            named == ours
                || named.canonicalize().is_ok_and(|it| Some(it) == ours.canonicalize().ok())
        }
        (
            Socket::Inet { host, port, .. },
            Socket::Inet { host: bound, port: our_port, is_tls: false },
        ) if port == our_port => {
            let Ok(bound) = bound.parse::<IpAddr>() else { return host == bound };
            // Only an address of this machine can be bound.
            let is_local = |ip| UdpSocket::bind(SocketAddr::new(ip, 0)).is_ok();
            let mut addresses = (host.as_str(), 0).to_socket_addrs().into_iter().flatten();
            addresses.any(|it| it.ip() == bound || bound.is_unspecified() && is_local(it.ip()))
        }
        _ => false,
    }
}
