//! Where the fleet's server is.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Deserializer};
use url::Url;

const SERVER_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;

/// Never shows its password, neither printed nor in an error.
#[derive(Clone, PartialEq, Eq)]
pub struct FleetUrl {
    pub(super) has_tls: bool,
    /// The server, or the Sentinels.
    pub(super) hosts: Vec<(String, u16)>,
    /// The name under which the Sentinels know the server.
    pub(super) master: Option<String>,
    pub(super) database: u16,
    pub(super) user: Option<String>,
    pub(in crate::live) password: Option<String>,
    shown: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "write redis://[USER:PASSWORD@]HOST[:PORT][/DATABASE] or \
     redis+sentinel://[USER:PASSWORD@]HOST[:PORT],HOST[:PORT]/MASTER[/DATABASE], with rediss for TLS"
)]
pub struct BadUrl;

impl FleetUrl {
    pub fn has_tls(&self) -> bool {
        self.has_tls
    }

    pub fn has_password(&self) -> bool {
        self.password.is_some()
    }
}

impl FromStr for FleetUrl {
    type Err = BadUrl;

    fn from_str(text: &str) -> Result<Self, BadUrl> {
        let (scheme, rest) = text.trim().split_once("://").ok_or(BadUrl)?;
        let plain_scheme = scheme.strip_suffix("+sentinel");
        let has_tls = match plain_scheme.unwrap_or(scheme) {
            "redis" | "valkey" => false,
            "rediss" | "valkeys" => true,
            _ => return Err(BadUrl),
        };
        // At the last @, so that no part of an unescaped password can be taken for a host.
        let (login, place) = rest.rsplit_once('@').unwrap_or(("", rest));
        // As redis-cli does, take a login without a colon for a password.
        let (user, password) = login.split_once(':').unwrap_or(("", login));
        let decoded = |text: &str| {
            let text = percent_decode_str(text).decode_utf8().map_err(|_| BadUrl)?;
            Ok((!text.is_empty()).then(|| text.into_owned()))
        };
        let mut parts = place.trim_end_matches('/').split('/');
        let port = if plain_scheme.is_some() { SENTINEL_PORT } else { SERVER_PORT };
        let hosts = parts.next().unwrap_or_default().split(',').map(|text| host(text, port));
        let hosts: Vec<_> = hosts.collect::<Option<_>>().ok_or(BadUrl)?;
        let master =
            plain_scheme.map(|_| parts.next().map(Into::into).ok_or(BadUrl)).transpose()?;
        let database = parts.next().map_or(Ok(0), str::parse).map_err(|_| BadUrl)?;
        if parts.next().is_some()
            || place.contains(['?', '#'])
            || master.is_none() && hosts.len() > 1
        {
            return Err(BadUrl);
        }
        let (user, password, shown) =
            (decoded(user)?, decoded(password)?, format!("{scheme}://{place}"));
        Ok(Self { has_tls, hosts, master, database, user, password, shown })
    }
}

fn host(text: &str, usual_port: u16) -> Option<(String, u16)> {
    let url = Url::parse(&format!("redis://{text}")).ok()?;
    let name = url.host_str()?.trim_matches(['[', ']']);
    Some((name.into(), url.port().unwrap_or(usual_port)))
}

impl fmt::Display for FleetUrl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

impl fmt::Debug for FleetUrl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.shown.fmt(f)
    }
}

impl<'de> Deserialize<'de> for FleetUrl {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
