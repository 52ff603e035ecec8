//! The address of the fleet's server, and connecting to it, directly or through Sentinel.

use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use redis::io::tcp::TcpSettings;
use redis::{
    Client, ClientTlsConfig, Connection, ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo,
    TlsCertificates, Value,
};
use serde::{Deserialize, Deserializer};
use url::Url;

use crate::live::error::{LiveError, ServerError};
use crate::text::decoded;

const SERVER_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(5);

/// The address of the fleet's server, or of its Sentinels. It never shows its password, neither
/// printed nor in an error.
#[derive(Clone, PartialEq, Eq)]
pub struct FleetUrl {
    has_tls: bool,
    /// The server, or the Sentinels.
    hosts: Vec<(String, u16)>,
    /// The name under which the Sentinels know the server.
    master: Option<String>,
    database: u16,
    user: Option<String>,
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
        // Split at the last @, so that no part of an unescaped password can be taken for a host.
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

/// How to connect to the fleet's server. The files are read for each connection, so that they can
/// be renewed while the daemon runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FleetOptions {
    pub url: FleetUrl,
    pub password_file: Option<PathBuf>,
    pub sentinel_user: Option<String>,
    pub sentinel_password_file: Option<PathBuf>,
    /// The certificate authorities to trust in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// Our certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

pub type Address = (String, u16);

fn read(path: &Path) -> Result<String, ServerError> {
    File::open(path)
        .map(decoded)
        .and_then(std::io::read_to_string)
        .map_err(|cause| ServerError::File { path: path.into(), cause })
}

fn password_in(file: Option<&Path>) -> Result<Option<String>, ServerError> {
    Ok(file.map(read).transpose()?.and_then(|text| text.lines().next().map(Into::into)))
}

fn login_as(user: &Option<String>) -> RedisConnectionInfo {
    user.iter().fold(RedisConnectionInfo::default(), RedisConnectionInfo::set_username)
}

impl FleetOptions {
    /// Finds the master's address, asking the Sentinels if there are any. The crate's own Sentinel
    /// client is not used, since it has no time limits.
    pub(super) fn locate(&self) -> Result<Address, ServerError> {
        let Some(master) = &self.url.master else { return Ok(self.url.hosts[0].clone()) };
        let password = password_in(self.sentinel_password_file.as_deref())?;
        let mut failures = Vec::new();
        for sentinel @ (host, port) in &self.url.hosts {
            let ask = |mut connection| {
                let mut question = redis::cmd("SENTINEL");
                Ok(question.arg("GET-MASTER-ADDR-BY-NAME").arg(master).query(&mut connection)?)
            };
            let login = login_as(&self.sentinel_user);
            let cause = match self.open(sentinel, login, password.as_deref()).and_then(ask) {
                Ok(Some(address)) => return Ok(address),
                Ok(None) => ServerError::UnknownMaster(master.clone()),
                Err(cause) => cause,
            };
            failures.push((host.clone(), *port, cause));
        }
        Err(ServerError::Sentinels(failures))
    }

    pub fn connect_to_master(&self) -> Result<Connection, LiveError> {
        Ok(self.connect(&self.locate()?)?)
    }

    pub(super) fn connect(&self, address: &Address) -> Result<Connection, ServerError> {
        let login = login_as(&self.url.user).set_db(self.url.database.into());
        let password = password_in(self.password_file.as_deref())?.or(self.url.password.clone());
        let mut connection = self.open(address, login, password.as_deref())?;
        if self.url.master.is_some() {
            let role: Vec<Value> = redis::cmd("ROLE").query(&mut connection)?;
            if role.first() != Some(&Value::BulkString(b"master".into())) {
                return Err(ServerError::Failover);
            }
        }
        Ok(connection)
    }

    fn open(
        &self,
        (host, port): &Address,
        mut login: RedisConnectionInfo,
        password: Option<&str>,
    ) -> Result<Connection, ServerError> {
        if let Some(password) = password {
            login = login.set_password(password);
        }
        let (host, port) = (host.clone(), *port);
        let address = match self.url.has_tls {
            true => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
            false => ConnectionAddr::Tcp(host, port),
        };
        let info = address
            .into_connection_info()?
            .set_redis_settings(login.set_skip_set_lib_name())
            .set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let client = match self.url.has_tls {
            true => Client::build_with_tls(info, self.certificates()?)?,
            false => Client::open(info)?,
        };
        let mut connection = client.get_connection_with_timeout(CONNECT_TIMEOUT)?;
        // A proxy accepts connections whether or not the server behind it is there.
        connection.set_read_timeout(Some(CONNECT_TIMEOUT))?;
        redis::cmd("PING").exec(&mut connection)?;
        connection.set_read_timeout(Some(REPLY_TIMEOUT))?;
        connection.set_write_timeout(Some(REPLY_TIMEOUT))?;
        Ok(connection)
    }

    fn certificates(&self) -> Result<TlsCertificates, ServerError> {
        let pem = |path: &Path| read(path).map(String::into_bytes);
        let identity = |(certificate, key): &(PathBuf, PathBuf)| {
            Ok::<_, ServerError>(ClientTlsConfig {
                client_cert: pem(certificate)?,
                client_key: pem(key)?,
            })
        };
        Ok(TlsCertificates {
            client_tls: self.identity.as_ref().map(identity).transpose()?,
            root_cert: self.ca_file.as_deref().map(pem).transpose()?,
        })
    }
}
