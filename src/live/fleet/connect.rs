//! Connecting to the fleet's server, directly or through Sentinel.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use redis::io::tcp::TcpSettings;
use redis::{
    Client, ClientTlsConfig, Connection, ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo,
    RedisError, TlsCertificates, Value,
};

use super::FleetUrl;
use crate::live::LiveError;
use crate::text::decoded;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(5);

/// The files are read for each connection, so that they can be renewed while the daemon runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FleetOptions {
    pub url: FleetUrl,
    pub password_file: Option<PathBuf>,
    pub sentinel_user: Option<String>,
    pub sentinel_password_file: Option<PathBuf>,
    /// In place of the system's authorities.
    pub ca_file: Option<PathBuf>,
    /// Our certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

pub type Address = (String, u16);

impl From<RedisError> for LiveError {
    fn from(error: RedisError) -> Self {
        Self::FleetUnreachable(match error.is_timeout() {
            true => "it does not answer".into(),
            false => error.to_string().trim_end_matches('.').into(),
        })
    }
}

fn read(path: &Path) -> Result<String, LiveError> {
    File::open(path).map(decoded).and_then(std::io::read_to_string).map_err(|error| {
        LiveError::FleetUnreachable(format!("cannot read {}: {error}", path.display()))
    })
}

fn password_in(file: Option<&Path>) -> Result<Option<String>, LiveError> {
    Ok(file.map(read).transpose()?.and_then(|text| text.lines().next().map(Into::into)))
}

fn login_as(user: &Option<String>) -> RedisConnectionInfo {
    user.iter().fold(RedisConnectionInfo::default(), RedisConnectionInfo::set_username)
}

impl FleetOptions {
    /// Asks the Sentinels, if there are any. The crate's own client for them has no time limits.
    pub(super) fn locate(&self) -> Result<Address, LiveError> {
        let Some(master) = &self.url.master else { return Ok(self.url.hosts[0].clone()) };
        let password = password_in(self.sentinel_password_file.as_deref())?;
        let mut causes = Vec::new();
        for sentinel @ (host, port) in &self.url.hosts {
            let ask = |mut connection| {
                let mut question = redis::cmd("SENTINEL");
                Ok(question.arg("GET-MASTER-ADDR-BY-NAME").arg(master).query(&mut connection)?)
            };
            let login = login_as(&self.sentinel_user);
            let cause = match self.open(sentinel, login, password.as_deref()).and_then(ask) {
                Ok(Some(address)) => return Ok(address),
                Ok(None) => format!("it knows no master named {master}"),
                Err(LiveError::FleetUnreachable(cause)) => cause,
                Err(other) => return Err(other),
            };
            causes.push(format!("Sentinel {host}:{port}: {cause}"));
        }
        Err(LiveError::FleetUnreachable(causes.join("; ")))
    }

    pub fn connect_to_master(&self) -> Result<Connection, LiveError> {
        self.connect(&self.locate()?)
    }

    pub(super) fn connect(&self, address: &Address) -> Result<Connection, LiveError> {
        let login = login_as(&self.url.user).set_db(self.url.database.into());
        let password = password_in(self.password_file.as_deref())?.or(self.url.password.clone());
        let mut connection = self.open(address, login, password.as_deref())?;
        if self.url.master.is_some() {
            let role: Vec<Value> = redis::cmd("ROLE").query(&mut connection)?;
            if role.first() != Some(&Value::BulkString(b"master".into())) {
                return Err(LiveError::FleetUnreachable("a failover is under way".into()));
            }
        }
        Ok(connection)
    }

    fn open(
        &self,
        (host, port): &Address,
        mut login: RedisConnectionInfo,
        password: Option<&str>,
    ) -> Result<Connection, LiveError> {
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

    fn certificates(&self) -> Result<TlsCertificates, LiveError> {
        let pem = |path: &Path| read(path).map(String::into_bytes);
        let identity = |(certificate, key): &(PathBuf, PathBuf)| {
            Ok::<_, LiveError>(ClientTlsConfig {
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
