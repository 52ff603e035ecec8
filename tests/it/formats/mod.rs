//! Lists in every format, and the commands that print and check them.

mod csv;
mod export;
mod fields;
mod files;
mod json;
mod lines;
mod lint;
mod postfix;
mod printing;
mod public_lists;
mod regexes;
mod remarks;
mod tables;

use std::io::Cursor;
use std::process::Command;

use bloomgate::list::{Concern, Format, Item, ReadOptions, Reader};

use crate::support::{BLOOMGATE, Site};

/// What a list gave, each item with its line.
#[derive(Debug, Default, PartialEq)]
struct Read {
    entries: Vec<(u64, String)>,
    problems: Vec<(u64, String)>,
    skipped: Vec<(u64, &'static str)>,
    notices: Vec<(u64, Concern)>,
}

impl Read {
    fn texts(&self) -> Vec<&str> {
        self.entries.iter().map(|(_, text)| text.as_str()).collect()
    }

    #[track_caller]
    fn assert_clean(&self, entries: &[&str]) {
        self.assert(entries, &[]);
    }

    /// `problems` are line numbers with a part of the cause.
    #[track_caller]
    fn assert(&self, entries: &[&str], problems: &[(u64, &str)]) {
        assert_eq!(self.texts(), entries, "{self:#?}");
        assert_eq!(self.problems.len(), problems.len(), "{self:#?}");
        for ((line, cause), (wanted_line, wanted)) in self.problems.iter().zip(problems) {
            assert!(line == wanted_line && cause.contains(wanted), "{self:#?}");
        }
    }
}

fn try_read(name: &str, content: impl AsRef<[u8]>, options: &ReadOptions) -> Result<Read, String> {
    let input = Box::new(Cursor::new(content.as_ref().to_vec()));
    let mut read = Read::default();
    let note = |line, item: Item| match item {
        Item::Entry(entry) => read.entries.push((line, entry.to_string())),
        Item::Problem(problem) => read.problems.push((line, problem.cause)),
        Item::Skipped(reason) => read.skipped.push((line, reason)),
        Item::Setting(_) => read.skipped.push((line, "a zone setting")),
        Item::Expiry(_) => {}
        Item::Notice(notice) => read.notices.push((line, notice.concern)),
    };
    let result = Reader::new(input, name, options).and_then(|reader| reader.for_each(note));
    result.map(|()| read).map_err(|error| error.to_string())
}

#[track_caller]
fn read(name: &str, content: impl AsRef<[u8]>) -> Read {
    try_read(name, content, &ReadOptions::default()).unwrap()
}

#[track_caller]
fn read_as(format: Format, content: impl AsRef<[u8]>) -> Read {
    try_read("list", content, &ReadOptions { format, ..Default::default() }).unwrap()
}

fn column(name: &str) -> ReadOptions {
    ReadOptions { column: Some(name.into()), ..Default::default() }
}

#[track_caller]
fn assert_refused(name: &str, content: impl AsRef<[u8]>, cause: &str) {
    let error = try_read(name, content, &ReadOptions::default()).unwrap_err();
    assert!(error.contains(cause), "{error}");
}

/// A folder in which the program runs with no settings but those that are named.
struct Folder(Site);

struct Ran {
    status: i32,
    bytes: Vec<u8>,
    out: String,
    err: String,
}

impl Folder {
    fn with(files: &[(&str, &str)]) -> Self {
        Self(Site::new("", files))
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        self.0.write(name, content);
    }

    /// The folder's own path is left out of what is printed.
    fn run(&self, arguments: &str) -> Ran {
        let mut command = Command::new(BLOOMGATE);
        command.args(arguments.split_whitespace()).args(["--state", "state"]);
        let path = self.0.path("").canonicalize().unwrap();
        let output = command.current_dir(&path).output().unwrap();
        let text =
            |bytes| String::from_utf8_lossy(bytes).replace(&format!("{}/", path.display()), "");
        let (out, err) = (text(&output.stdout), text(&output.stderr));
        Ran { status: output.status.code().unwrap(), bytes: output.stdout, out, err }
    }
}
