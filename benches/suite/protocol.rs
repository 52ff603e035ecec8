//! The protocols that servers are asked in, and their sockets.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

/// The DNS zone of every server.
pub const ZONE: &str = "bl.test";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Protocol {
    Milter,
    /// 60 kB of headers, and the listed sender in From alone.
    MilterBigHeaders,
    Policy,
    Socketmap,
    TcpTable,
    Http,
    HttpBatch,
    Dns,
}

impl Protocol {
    /// The flag of `serve` that opens its listener.
    pub fn flag(self) -> &'static str {
        match self {
            Self::Milter | Self::MilterBigHeaders => "milter",
            Self::Policy => "policy",
            Self::Socketmap => "socketmap",
            Self::TcpTable => "tcp-table",
            Self::Http | Self::HttpBatch => "http",
            Self::Dns => "dns",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// TCP, or UDP for DNS.
    Inet,
    Unix,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Socket {
    Inet(SocketAddr),
    Unix(PathBuf),
}

impl Socket {
    pub fn free(transport: Transport, home: &Path, protocol: Protocol) -> Self {
        match transport {
            Transport::Inet => Self::Inet(loopback(crate::support::free_port())),
            Transport::Unix => Self::Unix(home.join(protocol.flag())),
        }
    }
}

pub fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// Prints the socket as bloomgate and Postfix write it.
impl fmt::Display for Socket {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Inet(address) => write!(f, "inet:{address}"),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}
