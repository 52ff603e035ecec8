//! The options, sources and errors of a compile.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::guard::Guard;
use crate::filter::FilterSpec;
use crate::index::IndexError;
use crate::list::{self, ListError, MAX_LINE_BYTES, Problem, ReadOptions};
use crate::pattern::MAX_PATTERNS;
use crate::verdict::one_line;

/// Everything but the sources that decides what an index holds.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
pub struct CompileOptions {
    pub read: ReadOptions,
    pub filter: FilterSpec,
    pub sha1_keys: bool,
    /// The guard that checks each entry of an untrusted list. `None` for a trusted list.
    pub guard: Option<Guard>,
    /// The kind of mail server table that the sources are. `None` if they are lists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recipients: Option<RecipientTable>,
}

/// A table of the mail server's that tells where a recipient's mail goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub enum RecipientTable {
    Aliases,
    /// Existing mailboxes, each stored as an alias of itself.
    Mailboxes,
}

/// A list file or a compiled index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceFile {
    pub path: PathBuf,
    /// The name of the file in messages and in `explain`.
    pub name: Arc<str>,
}

impl SourceFile {
    /// Qualifies the source names of a compiled index with this file's name, as in `a.txt in
    /// all.bg`.
    pub fn names_inside(&self, inner: &[Arc<str>]) -> impl Iterator<Item = Arc<str>> {
        inner.iter().map(|inner| format!("{inner} in {}", self.name).into())
    }

    /// The file at the path, or the lists in the directory there.
    pub fn all_in(path: &Path) -> Result<Vec<Self>, ListError> {
        let named = |path: PathBuf| Self { name: one_line(&path.to_string_lossy()).into(), path };
        Ok(list::files(path)?.into_iter().map(named).collect())
    }
}

/// The first unreadable line of a file that is refused.
#[derive(Debug, thiserror::Error)]
#[error("Line {line}: {:?}: {}", problem.text, problem.cause)]
pub struct FirstProblem {
    pub line: u64,
    pub problem: Problem,
}

/// Why a compile failed.
#[derive(Debug, thiserror::Error)]
pub enum CompileError {
    #[error(transparent)]
    List(#[from] ListError),
    #[error("cannot read {name}: {cause}")]
    Unreadable { name: Arc<str>, cause: IndexError },
    #[error(
        "cannot read {name}: it is not text; name the file from which postmap or newaliases makes it"
    )]
    NotText { name: Arc<str> },
    #[error("cannot read {name}: line {line} is longer than {} MiB; split it", MAX_LINE_BYTES >> 20)]
    LongLine { name: Arc<str>, line: u64 },
    #[error("{name} has no readable entry; is it a list, and is its format set? {first_problem}")]
    NoEntry { name: Arc<str>, first_problem: FirstProblem },
    #[error("{name} has no readable line; is it a table of aliases or mailboxes? {first_problem}")]
    NoAlias { name: Arc<str>, first_problem: FirstProblem },
    #[error(
        "most of {name} is unreadable (only {readable} of {all} lines can be read), so none of it is used; \
         is it a list, and are its format and field set? {first_problem}"
    )]
    MostlyUnreadable { name: Arc<str>, readable: u64, all: u64, first_problem: FirstProblem },
    #[error(
        "{name} takes the list past {MAX_PATTERNS} patterns; replace some with addresses and domains"
    )]
    TooManyPatterns { name: Arc<str> },
    #[error("cannot write the index in {}: {cause}", folder.display())]
    Unwritable { folder: PathBuf, cause: IndexError },
}

impl CompileError {
    pub fn unwritable(folder: &Path, cause: impl Into<IndexError>) -> Self {
        Self::Unwritable { folder: folder.into(), cause: cause.into() }
    }

    pub(super) fn unreadable(source: &SourceFile, cause: impl Into<IndexError>) -> Self {
        Self::Unreadable { name: source.name.clone(), cause: cause.into() }
    }
}
