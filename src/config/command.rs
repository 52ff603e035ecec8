//! The settings of a list or an alias table that a program prints.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use serde::Deserialize;

use super::feed::{duration, size};

/// A program and its arguments. Unlike the error of a plain array, this one's does not quote them.
#[derive(Clone, Deserialize)]
#[serde(
    untagged,
    expecting = r#"write the program and each argument in quotes of its own, as in ["psql", "--csv"]; no shell reads them"#
)]
pub enum Words {
    All(Vec<String>),
}

/// The keys as they are written.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CommandKeys {
    pub command: Words,
    pub refresh: Option<String>,
    pub timeout: Option<String>,
    pub max_size: Option<String>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct CommandSettings {
    /// A name to look for in `PATH`, or an absolute path.
    pub program: PathBuf,
    /// Any of them may be a secret.
    pub arguments: Vec<String>,
    /// The folder of the settings, in which it runs.
    pub folder: PathBuf,
    pub refresh: Duration,
    pub timeout: Duration,
    pub max_size: ByteSize,
}

impl CommandSettings {
    pub(super) fn new(keys: CommandKeys, base: &Path) -> Result<Self> {
        let Words::All(words) = keys.command;
        let (program, arguments) = words.split_first().map_or(("", &[][..]), |it| (it.0, it.1));
        ensure!(
            !program.is_empty() && !program.contains(|c: char| c.is_whitespace() || c == '='),
            "command must begin with a program's name alone, as in [\"psql\", \"--csv\"]; no shell reads it"
        );
        Ok(Self {
            program: if program.contains('/') { base.join(program) } else { program.into() },
            arguments: arguments.into(),
            folder: base.into(),
            refresh: duration("refresh", keys.refresh.as_deref().unwrap_or("1m"))?,
            timeout: duration("timeout", keys.timeout.as_deref().unwrap_or("1m"))?,
            max_size: size("max_size", keys.max_size.as_deref().unwrap_or("256 MB"))?,
        })
    }

    /// What is run, whatever the limits.
    pub fn line(&self) -> (&Path, &[String], &Path) {
        (&self.program, &self.arguments, &self.folder)
    }

    pub fn program_name(&self) -> impl fmt::Display {
        self.program.file_name().unwrap_or_default().display()
    }
}

/// Without any secret.
impl fmt::Display for CommandSettings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "command:{}", self.program_name())
    }
}

impl fmt::Debug for CommandSettings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
