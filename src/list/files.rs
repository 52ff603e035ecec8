//! Which files of a directory are lists.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{fs, io};

use regex::Regex;

use super::detect::Name;
use super::{FileError, ListError};
use crate::text::regex;

/// What editors, package managers, downloads and admins append to a name.
const BACKUP_WORDS: &str = "bak|bk|bkp|bck|backup|old|orig|original|prev|previous|copy|rej|save|\
    saved|sw[op]|tmp|temp|part|crdownload|disabled|rpm(new|save|orig)|pac(new|save)|(dpkg|ucf)-[a-z]+";
const LIST_EXTENSIONS: &str =
    "txt|list|lst|csv|tsv|jsonl?|ndjson|cf|conf|map|inc|pcre|regexp|cidr|zone|index";
/// A number, a date or a time.
const STAMP: &str =
    "[0-9][-0-9._:+ tz]*|[0-9]*-?(jan|feb|mar|apr|may|ju[nl]|aug|sep|oct|nov|dec)-?[0-9]+";

/// Names that are never those of lists.
static NO_LIST: LazyLock<Regex> = LazyLock::new(|| {
    any_of(&[
        r"^[#~]|~$|,v$|^(readme|licen[sc]e)(\.[a-z]+)?$|\.(db|lmdb|cdb|dir|pag)$",
        &format!(r"\.(({STAMP})[-._]?)?({BACKUP_WORDS})([-._]?({STAMP}))?$"),
        &format!(r"\.({LIST_EXTENSIONS})([-._ ]?({STAMP})|[-._ ]({BACKUP_WORDS}|new))([-._ ].*)?$"),
        r"^copy of | - copy\b|\([^()]*\bcopy\b[^()]*\)|\.sync-conflict-",
    ])
});

/// A suffix that marks a backup only if the name without it exists too, since `mx-backup.txt` and
/// `senders.1` may be lists.
static BACKUP_SUFFIX: LazyLock<Regex> = LazyLock::new(|| {
    any_of(&[
        &format!(r"([-._ ]({BACKUP_WORDS})([-._ ]?({STAMP}))?| ?\([0-9]+\))(?<end>\.[a-z]+)?$"),
        &format!(r"\.({STAMP})$|[-_](19|20)[0-9]{{2}}-?[0-9]{{2}}-?({STAMP})$"),
    ])
});

fn any_of(alternatives: &[&str]) -> Regex {
    regex(&alternatives.join("|"))
}

/// The file itself, or the list files directly inside a directory, sorted by name.
pub fn files(source: &Path) -> Result<Vec<PathBuf>, ListError> {
    Ok(partition(source)?.0)
}

/// The files of a directory that are not read, other than hidden ones.
pub fn files_left_out(source: &Path) -> Vec<PathBuf> {
    partition(source).map(|(_, left_out)| left_out).unwrap_or_default()
}

/// Splits the files of a directory into lists and others.
fn partition(source: &Path) -> Result<(Vec<PathBuf>, Vec<PathBuf>), ListError> {
    let failed = |path: &Path, error: io::Error| FileError::Io(error).of(&path.to_string_lossy());
    if !fs::metadata(source).map_err(|e| failed(source, e))?.is_dir() {
        return Ok((vec![source.to_owned()], Vec::new()));
    }
    let children = fs::read_dir(source).and_then(|all| all.map(|it| Ok(it?.path())).collect());
    let mut paths: Vec<PathBuf> = children.map_err(|e| failed(source, e))?;
    paths.retain(|path| !plain_name(path).starts_with('.') && !path.is_dir());
    paths.sort();
    let names: HashSet<_> = paths.iter().map(|path| plain_name(path)).collect();
    Ok(paths.into_iter().partition(|path| {
        let name = plain_name(path);
        let original = BACKUP_SUFFIX.replace(&name, "$end");
        // Leave out a pipe, since opening it would wait for ever. Keep a broken link, so that it
        // becomes an error: its disk may be away.
        let is_special = path.metadata().is_ok_and(|file| !file.is_file());
        !is_special && !NO_LIST.is_match(&name) && (original == name || !names.contains(&*original))
    }))
}

fn plain_name(path: &Path) -> String {
    Name::new(&path.to_string_lossy()).text
}
