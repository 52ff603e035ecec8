//! Where a socket is, as settings and flags write it.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};

#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "String")]
pub enum Socket {
    Unix(PathBuf),
    Inet { host: String, port: u16, is_tls: bool },
}

impl Socket {
    /// The same with a relative path starting at `base`.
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
