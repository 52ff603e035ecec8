//! Which files of a directory are lists.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::{Fault, ListError};

/// Left by editors, package managers, downloads and postmap.
const LEFTOVER_EXTENSIONS: &[&str] = &[
    "bak", "backup", "old", "orig", "rej", "save", "swp", "swo", "tmp", "part", "disabled",
    "rpmnew", "rpmsave", "rpmorig", "pacnew", "pacsave", "db", "lmdb", "cdb", "dir", "pag",
];

/// The file itself, or the list files directly inside a directory, sorted by name.
pub fn files(source: &Path) -> Result<Vec<PathBuf>, ListError> {
    let failed = |path: &Path, error: io::Error| Fault::Io(error).of(&path.to_string_lossy());
    let is_dir = |path: &Path| Ok(fs::metadata(path).map_err(|e| failed(path, e))?.is_dir());
    if !is_dir(source)? {
        return Ok(vec![source.to_owned()]);
    }
    let mut found = Vec::new();
    for child in fs::read_dir(source).map_err(|e| failed(source, e))? {
        let child = child.map_err(|e| failed(source, e))?;
        if is_list_name(&child.file_name().to_string_lossy()) && !is_dir(&child.path())? {
            found.push(child.path());
        }
    }
    found.sort();
    Ok(found)
}

fn is_list_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let (stem, extension) = name.rsplit_once('.').unwrap_or((&name, ""));
    !(name.starts_with(['.', '#', '~'])
        || name.ends_with('~')
        || name.ends_with(",v")
        || matches!(stem, "readme" | "license" | "licence")
        || LEFTOVER_EXTENSIONS.contains(&extension)
        || extension.starts_with("dpkg-")
        || extension.starts_with("ucf-"))
}
