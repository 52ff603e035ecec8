//! Where a list comes from: local files, a feed or a command.

use std::borrow::Cow;
use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use minisign::PublicKey;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use url::Url;

use crate::text::decoded;

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    /// A file or a directory.
    Local(PathBuf),
    Feed(Box<FeedSettings>),
    Command(Box<CommandSettings>),
}

impl Source {
    /// How often the source is read. `None` for files, which are watched.
    pub fn refresh(&self) -> Option<Duration> {
        self.feed().map(|feed| feed.refresh).or(self.command().map(|command| command.refresh))
    }

    pub fn command(&self) -> Option<&CommandSettings> {
        if let Self::Command(command) = self { Some(command) } else { None }
    }

    pub fn path(&self) -> Option<&Path> {
        if let Self::Local(path) = self { Some(path) } else { None }
    }

    pub fn feed(&self) -> Option<&FeedSettings> {
        if let Self::Feed(feed) = self { Some(feed) } else { None }
    }
}

/// Shows a path, a feed's origin or a program's name, and so no secret.
impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::Feed(feed) => feed.fmt(f),
            Self::Command(command) => command.fmt(f),
        }
    }
}

/// The keys of a `[[list]]` that only a feed may have, as written, with absolute paths.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FeedKeys {
    pub refresh: Option<String>,
    pub timeout: Option<String>,
    pub max_size: Option<String>,
    pub token_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub public_keys: Vec<PublicKey>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct FeedSettings {
    /// Any part but the origin may be a secret.
    pub url: Url,
    pub refresh: Duration,
    /// The time limit for one file, including its redirects.
    pub timeout: Duration,
    /// The largest list, both as sent and after decompression.
    pub max_size: ByteSize,
    pub token_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    /// The keys of which one must have signed the feed. Empty for an unsigned feed.
    pub public_keys: Vec<PublicKey>,
}

impl FeedSettings {
    /// The file name that marks a URL as that of a delta feed.
    pub const MANIFEST: &str = "feed.json";

    pub(super) fn new(url: &str, keys: FeedKeys) -> Result<Self> {
        let url = Url::parse(url).context("source is not a valid URL")?;
        ensure!(
            url.scheme() == "https",
            "a feed needs an https URL, since anybody on the way could change other traffic"
        );
        ensure!(
            keys.token_file.is_none() || url.username().is_empty() && url.password().is_none(),
            "the URL names a user and token_file is set; remove one of them"
        );
        Ok(Self {
            url,
            refresh: duration("refresh", keys.refresh.as_deref().unwrap_or("1h"))?,
            timeout: duration("timeout", keys.timeout.as_deref().unwrap_or("5m"))?,
            max_size: size("max_size", keys.max_size.as_deref().unwrap_or("1 GB"))?,
            token_file: keys.token_file,
            ca_file: keys.ca_file,
            public_keys: keys.public_keys,
        })
    }

    /// The last part of the URL's path.
    pub fn file_name(&self) -> Cow<'_, str> {
        let name = self.url.path().rsplit('/').next().unwrap_or_default();
        percent_decode_str(name).decode_utf8_lossy()
    }
}

pub(super) fn public_keys(texts: &[String], base: &Path) -> Result<Vec<PublicKey>> {
    ensure!(
        !texts.is_empty(),
        "public_key is empty; name a key, or remove it to take unsigned lists"
    );
    texts.iter().map(|text| public_key(text, base)).collect()
}

/// Parses a minisign key, or reads it from the file that `text` names.
fn public_key(text: &str, base: &Path) -> Result<PublicKey> {
    let key_in = |text: &str| text.lines().find_map(|line| PublicKey::from_base64(line).ok());
    let in_file = || std::io::read_to_string(decoded(File::open(base.join(text))?));
    // The text is not quoted, since it may be the secret key.
    let wrong = "public_key is neither a minisign public key, which starts with RW, nor a file that holds one";
    match key_in(text) {
        Some(key) => Ok(key),
        None => key_in(&in_file().context(wrong)?).context(wrong),
    }
}

fn size(key: &str, text: &str) -> Result<ByteSize> {
    let size = text.parse().ok().filter(|size| *size > ByteSize(0));
    size.with_context(|| format!("{key}: {text:?} is no size; write one such as \"50 MB\""))
}

fn duration(key: &str, text: &str) -> Result<Duration> {
    let is_sensible = |time: &Duration| (Duration::from_secs(1)..=YEAR).contains(time);
    humantime::parse_duration(text).ok().filter(is_sensible).with_context(|| {
        format!("{key}: {text:?} is no time between a second and a year; write one such as \"30m\"")
    })
}

/// Shows only the URL's origin, since the rest may be secret.
impl fmt::Display for FeedSettings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.url.origin().ascii_serialization())
    }
}

impl fmt::Debug for FeedSettings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A program and its arguments. It is an enum so that serde's error does not quote them, as that of
/// a plain array would.
#[derive(Clone, Deserialize)]
#[serde(
    untagged,
    expecting = r#"write the program and each argument in quotes of its own, as in ["psql", "--csv"]; no shell reads them"#
)]
pub enum CommandLine {
    All(Vec<String>),
}

/// The keys of a command, as they are written.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CommandKeys {
    pub command: CommandLine,
    pub refresh: Option<String>,
    pub timeout: Option<String>,
    pub max_size: Option<String>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct CommandSettings {
    /// A name to look for in `PATH`, or an absolute path.
    pub program: PathBuf,
    /// Any argument may be a secret.
    pub arguments: Vec<String>,
    /// The program's working directory, which is the folder of the settings.
    pub folder: PathBuf,
    pub refresh: Duration,
    pub timeout: Duration,
    pub max_size: ByteSize,
}

impl CommandSettings {
    pub(super) fn new(keys: CommandKeys, base: &Path) -> Result<Self> {
        let CommandLine::All(words) = keys.command;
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

    /// The program, its arguments and its folder, without the limits.
    pub fn invocation(&self) -> (&Path, &[String], &Path) {
        (&self.program, &self.arguments, &self.folder)
    }

    pub fn program_name(&self) -> impl fmt::Display {
        self.program.file_name().unwrap_or_default().display()
    }
}

/// Shows only the program's name, since an argument may be secret.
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
