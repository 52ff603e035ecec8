//! Unix sockets and their files.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{Group, User};
use socket2::{Domain, SockAddr, Socket, Type};

use crate::config::ListenSettings;

/// The longest path that `sockaddr_un` holds.
const MAX_PATH_BYTES: usize = 107;

pub struct Ownership {
    user: Option<u32>,
    group: Option<u32>,
    mode: u32,
}

impl Ownership {
    pub const PRIVATE: Self = Self { user: None, group: None, mode: 0o600 };

    pub fn of(settings: &ListenSettings) -> Result<Self> {
        let user = id(&settings.owner, |name| Some(User::from_name(name).ok()??.uid.as_raw()));
        let group = id(&settings.group, |name| Some(Group::from_name(name).ok()??.gid.as_raw()));
        Ok(Self {
            user: user.context("listen.owner")?,
            group: group.context("listen.group")?,
            mode: settings.mode.0,
        })
    }
}

fn id(name: &Option<String>, find: impl Fn(&str) -> Option<u32>) -> Result<Option<u32>> {
    let id = |name: &str| find(name).or(name.parse().ok());
    name.as_deref()
        .map(|name| id(name).with_context(|| format!("{name:?} does not exist on this host")))
        .transpose()
}

/// Removes the file when it is dropped.
pub struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.0);
    }
}

/// Binds a Unix socket, and sets its file's owner and mode. Nobody can connect before the caller
/// listens, so these are in force from the start.
pub fn bind(path: &Path, ownership: &Ownership) -> Result<(Socket, SocketFile)> {
    remove_if_stale(path)?;
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    with_short_path(path, |path| socket.bind(&SockAddr::unix(path)?))?;
    let file = SocketFile(path.into());
    fs::set_permissions(path, Permissions::from_mode(ownership.mode))?;
    if ownership.user.is_some() || ownership.group.is_some() {
        lchown(path, ownership.user, ownership.group).context(
            "cannot set its owner and group; only root can name another owner, and the daemon's \
             user must belong to the group",
        )?;
    }
    Ok((socket, file))
}

fn remove_if_stale(path: &Path) -> Result<()> {
    let Ok(file) = fs::symlink_metadata(path) else { return Ok(()) };
    ensure!(file.file_type().is_socket(), "a file that is no socket is in the way");
    let probe = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    match with_short_path(path, |path| probe.connect(&SockAddr::unix(path)?)) {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => Ok(fs::remove_file(path)?),
        Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error.into()),
        _ => bail!("another program is already listening there"),
    }
}

/// Gives `act` a name for the socket at `path` that fits a socket address, however deep it lies.
pub fn with_short_path<T>(path: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    match path.parent().zip(path.file_name()) {
        Some((folder, name)) if path.as_os_str().len() > MAX_PATH_BYTES => {
            let folder = File::open(folder)?;
            act(&Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name))
        }
        _ => act(path),
    }
}
