//! The `[listen]` section.

use std::fmt;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;
use serde::de::value::MapAccessDeserializer;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::entry::Conditions;

const DEFAULT_MILTER: &str = "inet:127.0.0.1:8891";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    Milter,
    Policy,
    Socketmap,
    TcpTable,
    Http,
    Dns,
}

impl Protocol {
    pub const ALL: [Self; 6] =
        [Self::Milter, Self::Policy, Self::Socketmap, Self::TcpTable, Self::Http, Self::Dns];

    /// The protocol's key in `[listen]`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Milter => "milter",
            Self::Policy => "policy",
            Self::Socketmap => "socketmap",
            Self::TcpTable => "tcp_table",
            Self::Http => "http",
            Self::Dns => "dns",
        }
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ListenSettings {
    milter: Endpoints,
    policy: Endpoints,
    socketmap: Endpoints,
    tcp_table: Endpoints,
    http: Endpoints,
    dns: Endpoints,
    /// The networks that may use a socket that other hosts can reach.
    pub allow_from: Vec<Network>,
    pub owner: Option<String>,
    pub group: Option<String>,
    pub mode: FileMode,
    /// The most connections on each socket.
    pub max_connections: NonZeroUsize,
    #[serde(with = "humantime_serde")]
    pub idle_timeout: Duration,
    pub tls: Option<TlsSettings>,
    /// Whether no socket was named, so that the milter has its default one.
    #[serde(skip)]
    pub is_default: bool,
}

impl Default for ListenSettings {
    fn default() -> Self {
        let [milter, policy, socketmap, tcp_table, http, dns] = Default::default();
        Self {
            milter,
            policy,
            socketmap,
            tcp_table,
            http,
            dns,
            allow_from: Vec::new(),
            owner: None,
            group: None,
            mode: FileMode(0o660),
            max_connections: NonZeroUsize::new(4096).expect("it is not zero"),
            // Sendmail keeps a map's socket while it waits an hour for an SMTP command.
            idle_timeout: Duration::from_hours(3),
            tls: None,
            is_default: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsSettings {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// If set, clients must show a certificate that this authority has signed.
    pub client_ca: Option<PathBuf>,
}

/// One socket to listen on.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Endpoint {
    pub socket: Socket,
    /// Replaces the section's `allow_from` for this socket.
    pub allow_from: Option<Vec<Network>>,
}

impl ListenSettings {
    pub fn endpoints(&self, protocol: Protocol) -> &[Endpoint] {
        match protocol {
            Protocol::Milter => &self.milter.0,
            Protocol::Policy => &self.policy.0,
            Protocol::Socketmap => &self.socketmap.0,
            Protocol::TcpTable => &self.tcp_table.0,
            Protocol::Http => &self.http.0,
            Protocol::Dns => &self.dns.0,
        }
    }

    pub fn all(&self) -> impl Iterator<Item = (Protocol, &Endpoint)> {
        Protocol::ALL.into_iter().flat_map(|protocol| {
            self.endpoints(protocol).iter().map(move |endpoint| (protocol, endpoint))
        })
    }

    /// Checks the section and makes its paths absolute.
    pub(super) fn complete(&mut self, base: &Path) -> Result<()> {
        self.is_default = self.all().count() == 0;
        if self.is_default {
            self.milter.0.push(Endpoint { socket: DEFAULT_MILTER.parse()?, allow_from: None });
        }
        let Self { milter, policy, socketmap, tcp_table, http, dns, .. } = self;
        for endpoints in [milter, policy, socketmap, tcp_table, http, dns] {
            for endpoint in &mut endpoints.0 {
                endpoint.socket = endpoint.socket.clone().within(base);
            }
        }
        if let Some(TlsSettings { certificate, key, client_ca }) = &mut self.tls {
            for path in [certificate, key].into_iter().chain(client_ca) {
                *path = base.join(&path);
            }
        }
        for (protocol, Endpoint { socket, .. }) in self.all() {
            ensure!(
                protocol != Protocol::Dns || matches!(socket, Socket::Inet { .. }),
                "dns: {socket} cannot serve DNS; write inet:HOST:PORT"
            );
        }
        ensure!(self.idle_timeout.as_secs() > 0, "idle_timeout must be a second or more");
        Ok(())
    }
}

/// A network in an `allow_from`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Network(pub IpNet);

impl Network {
    #[inline]
    pub fn any_holds(all: &[Self], peer: std::net::IpAddr) -> bool {
        all.iter().any(|network| network.0.contains(&peer.to_canonical()))
    }
}

impl TryFrom<String> for Network {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        Conditions::parse_client(text.trim()).ok().map(Self).with_context(|| {
            format!("{text:?} is no network; write an IP address or a range such as 192.0.2.0/24")
        })
    }
}

/// Permission bits, written in octal digits as for chmod(1).
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct FileMode(pub u32);

impl TryFrom<String> for FileMode {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        // TOML's 0o660 arrives as 432, which leaves the owner unable to write.
        let mode = u32::from_str_radix(&text, 8).ok().filter(|mode| (0o600..=0o777).contains(mode));
        mode.map(Self).with_context(|| {
            format!("{text} is no mode for a socket; write it in quotes, such as \"0660\"")
        })
    }
}

/// One protocol's sockets, written as one socket, as a table, or as an array of either.
#[derive(Clone, Debug, Default, PartialEq)]
struct Endpoints(Vec<Endpoint>);

impl<'de> Deserialize<'de> for Endpoints {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> de::Visitor<'de> for Endpoints {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a socket such as \"{DEFAULT_MILTER}\"")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        Ok(Self(vec![Endpoint { socket: text.parse().map_err(E::custom)?, allow_from: None }]))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<Self, A::Error> {
        Ok(Self(vec![Endpoint::deserialize(MapAccessDeserializer::new(table))?]))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(mut self, mut array: A) -> Result<Self, A::Error> {
        while let Some(Self(more)) = array.next_element()? {
            self.0.extend(more);
        }
        Ok(self)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "String")]
pub enum Socket {
    Unix(PathBuf),
    Inet { host: String, port: u16, is_tls: bool },
}

impl Socket {
    /// Resolves a relative path against `base`.
    pub fn within(self, base: &Path) -> Self {
        match self {
            Self::Unix(path) => Self::Unix(base.join(path)),
            inet => inet,
        }
    }

    pub fn is_tls(&self) -> bool {
        matches!(self, Self::Inet { is_tls: true, .. })
    }
}

impl FromStr for Socket {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let read = || match text.trim().split_once(':') {
            Some(("unix" | "local", path)) if !path.is_empty() => Ok(Self::Unix(path.into())),
            Some((kind @ ("inet" | "tls"), place)) => {
                let sendmail_style = || place.split_once('@').map(|(port, host)| (host, port));
                let (host, port) = sendmail_style()
                    .or(place.rsplit_once(':'))
                    .context("it needs a host and a port")?;
                let host = host.trim_matches(['[', ']']);
                ensure!(!host.is_empty(), "it has no host");
                let is_usual = |c: char| c.is_alphanumeric() || ".-_:%".contains(c);
                ensure!(host.chars().all(is_usual), "the host is neither a name nor an IP address");
                let port = port.parse().ok().context("the port must be a number up to 65535")?;
                Ok(Self::Inet { host: host.into(), port, is_tls: kind == "tls" })
            }
            _ => bail!("its kind is unknown"),
        };
        read().map_err(|cause| {
            anyhow::anyhow!(
                "{text:?} is no socket: {cause}; write unix:PATH, inet:HOST:PORT or tls:HOST:PORT"
            )
        })
    }
}

impl TryFrom<String> for Socket {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl fmt::Display for Socket {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
            Self::Inet { host, port, is_tls } => {
                let kind = if *is_tls { "tls" } else { "inet" };
                match host.contains(':') {
                    true => write!(f, "{kind}:[{host}]:{port}"),
                    false => write!(f, "{kind}:{host}:{port}"),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sockets_are_read_as_postfix_and_sendmail_write_them() {
        for (written, read) in [
            ("inet:127.0.0.1:8891", "inet:127.0.0.1:8891"),
            ("inet:8891@localhost", "inet:localhost:8891"),
            ("tls:[::1]:25", "tls:[::1]:25"),
            ("local:/run/a:b", "unix:/run/a:b"),
        ] {
            assert_eq!(written.parse::<Socket>().unwrap().to_string(), read);
        }
        assert!("inet:25@a@b".parse::<Socket>().is_err());
        for wrong in ["", "127.0.0.1:8891", "inet:8891", "inet::1", "inet:h:70000", "unix:"] {
            assert!(wrong.parse::<Socket>().is_err(), "{wrong}");
        }
    }
}
