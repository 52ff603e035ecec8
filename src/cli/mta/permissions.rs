//! What another user may do with a file. It is worked out from the file's mode and POSIX ACL,
//! since a command cannot become that user.

use std::ffi::CString;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::{Gid, User, getgrouplist};

use crate::config::DEFAULT_CONFIG;

/// The `User` of the packaged unit, and the folders that its `ProtectHome` and `PrivateTmp` hide.
const UNIT_USER: &str = "bloomgate";
const HIDDEN_BY_UNIT: [&str; 5] = ["/home", "/root", "/run/user", "/tmp", "/var/tmp"];

/// The tags of ACL entries, as in Linux's `posix_acl.h`.
const ACL_USER: u16 = 0x02;
const ACL_GROUP_OBJ: u16 = 0x04;
const ACL_GROUP: u16 = 0x08;
/// The largest value of an extended attribute.
const MAX_ACL_BYTES: usize = 64 << 10;

/// A permission, with its bit in a mode.
#[derive(Clone, Copy)]
pub enum Access {
    Read = 0o4,
    Write = 0o2,
    Search = 0o1,
}

struct AclEntry {
    tag: u16,
    permissions: u32,
    /// The user of an [`ACL_USER`] entry, or the group of an [`ACL_GROUP`] entry.
    id: u32,
}

/// Finds the file, or the folder above it, that denies the user this access. `None` if the user
/// has access.
pub fn denied_at<'a>(user: &User, path: &'a Path, access: Access) -> Option<&'a Path> {
    if user.uid.is_root() {
        return None;
    }
    let name = CString::new(user.name.as_str()).unwrap_or_default();
    let groups = getgrouplist(&name, user.gid).unwrap_or_default();
    path.ancestors().find(|file| {
        let Ok(status) = file.metadata() else { return false };
        let needed = if status.is_dir() { Access::Search } else { access };
        permissions_of(user, &groups, file, &status) & needed as u32 == 0
    })
}

/// The user's `rwx` bits for a file, by the algorithm of acl(5).
fn permissions_of(user: &User, groups: &[Gid], file: &Path, status: &Metadata) -> u32 {
    let uid = user.uid.as_raw();
    let [owner_bits, group_bits, other_bits] = [6, 3, 0].map(|shift| status.mode() >> shift & 0o7);
    if status.uid() == uid {
        return owner_bits;
    }
    // With an ACL, the group bits of the mode are its mask.
    let acl = read_acl(file)
        .unwrap_or_else(|| vec![AclEntry { tag: ACL_GROUP_OBJ, permissions: group_bits, id: 0 }]);
    if let Some(entry) = acl.iter().find(|entry| (entry.tag, entry.id) == (ACL_USER, uid)) {
        return entry.permissions & group_bits;
    }
    let is_member = |entry: &&AclEntry| match entry.tag {
        ACL_GROUP_OBJ => groups.contains(&Gid::from_raw(status.gid())),
        ACL_GROUP => groups.contains(&Gid::from_raw(entry.id)),
        _ => false,
    };
    let of_groups = acl.iter().filter(is_member).map(|entry| entry.permissions & group_bits);
    of_groups.reduce(|one, other| one | other).unwrap_or(other_bits)
}

/// Reads a file's access ACL. `None` if it has none.
fn read_acl(file: &Path) -> Option<Vec<AclEntry>> {
    let mut bytes = vec![0; MAX_ACL_BYTES];
    let length = rustix::fs::getxattr(file, "system.posix_acl_access", &mut bytes[..]).ok()?;
    // The entries follow a version number of four bytes.
    let (entries, _) = bytes.get(4..length)?.as_chunks::<8>();
    let parse = |&[t0, t1, p0, p1, id @ ..]: &[u8; 8]| AclEntry {
        tag: u16::from_le_bytes([t0, t1]),
        permissions: u16::from_le_bytes([p0, p1]).into(),
        id: u32::from_le_bytes(id),
    };
    Some(entries.iter().map(parse).collect())
}

/// Says why a daemon with this settings file and state directory could not read the file. `None`
/// if it could.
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
    let obstacle = denied_at(&user, &path, Access::Read)?.display();
    Some(format!("the mode of {obstacle} keeps the daemon's user {} from reading it", user.name))
}
