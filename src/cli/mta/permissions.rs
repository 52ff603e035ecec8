//! What another user may do with a file. It goes by the mode bits, since a command cannot become
//! that user.

use std::ffi::CString;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::{Gid, User, getgrouplist};

use crate::config::DEFAULT_CONFIG;

/// The `User` of the packaged unit, and the folders that its `ProtectHome` and `PrivateTmp` hide.
const UNIT_USER: &str = "bloomgate";
const HIDDEN_BY_UNIT: [&str; 5] = ["/home", "/root", "/run/user", "/tmp", "/var/tmp"];

#[derive(Clone, Copy)]
pub enum Access {
    Read = 0o4,
    Write = 0o2,
}

/// The file, or a folder above it, whose mode keeps the user out.
pub fn barrier<'a>(user: &User, path: &'a Path, access: Access) -> Option<&'a Path> {
    let name = CString::new(user.name.as_str()).unwrap_or_default();
    let groups = getgrouplist(&name, user.gid).unwrap_or_default();
    path.ancestors().filter(|_| !user.uid.is_root()).find(|file| {
        let Ok(status) = file.metadata() else { return false };
        let shift = match status.uid() == user.uid.as_raw() {
            true => 6,
            false if groups.contains(&Gid::from_raw(status.gid())) => 3,
            false => 0,
        };
        let needed = if status.is_dir() { 0o1 } else { access as u32 };
        status.mode() >> shift & needed == 0
    })
}

/// Why a daemon with this settings file and state directory could not read the file.
pub fn unreadable_by_daemon(
    path: &Path,
    config: Option<&Path>,
    state_dir: Option<&Path>,
) -> Option<String> {
    let path = match path.canonicalize() {
        Ok(path) => path,
        Err(error) => return Some(format!("its text cannot be read: {error}")),
    };
    let has_unit = config == Some(Path::new(DEFAULT_CONFIG));
    if let Some(folder) = HIDDEN_BY_UNIT.into_iter().find(|it| has_unit && path.starts_with(it)) {
        return Some(format!("the daemon's systemd unit hides {folder} from it"));
    }
    let user = match state_dir.and_then(|folder| folder.metadata().ok()) {
        Some(state) => User::from_uid(state.uid().into()),
        None if has_unit => User::from_name(UNIT_USER),
        None => User::from_uid(nix::unistd::geteuid()),
    };
    let user = user.ok().flatten()?;
    let barrier = barrier(&user, &path, Access::Read)?.display();
    Some(format!("the mode of {barrier} keeps the daemon's user {} from reading it", user.name))
}
