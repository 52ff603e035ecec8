//! `feed.json`: the files of a delta feed, and the way from any version to the current one.

use std::io::{self, Read};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::catalog::origin::Serial;
use crate::config::FeedSettings;
use crate::index::{Change, Layered};

pub const MANIFEST: &str = FeedSettings::MANIFEST;
pub const FORMAT: u32 = 1;
pub const MAX_SIZE: ByteSize = ByteSize::mb(1);
const LONGEST_NAME: usize = 200;

/// The content of `feed.json`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    #[serde(rename = "bloomgate_feed")]
    pub format: u32,
    /// Tells apart the feeds that one key signs.
    pub name: String,
    pub serial: Serial,
    pub entries: u64,
    /// The name of the file that holds the manifest's signature.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<String>,
    pub base: BaseFile,
    /// The changes, oldest first. Those before the base are for nodes that are a little behind.
    pub changes: Vec<ChangeFile>,
}

/// The whole list as an index.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BaseFile {
    pub serial: Serial,
    #[serde(flatten)]
    pub file: FileRef,
}

/// The change from one serial to the next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangeFile {
    pub from: Serial,
    pub to: Serial,
    /// How many entries the change adds or removes.
    pub changed: u64,
    #[serde(flatten)]
    pub file: FileRef,
}

/// A file beside `feed.json`, which never changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileRef {
    #[serde(rename = "file")]
    pub name: String,
    pub size: u64,
    pub sha256: String,
}

impl FileRef {
    pub fn of(name: String, mut content: impl Read) -> io::Result<Self> {
        let (mut hasher, mut size, mut buffer) = (Sha256::new(), 0, vec![0; 1 << 18]);
        while let length @ 1.. = content.read(&mut buffer)? {
            hasher.update(&buffer[..length]);
            size += length as u64;
        }
        Ok(Self { name, size, sha256: data_encoding::HEXLOWER.encode(&hasher.finalize()) })
    }

    /// Whether the content has this size and checksum.
    pub fn describes(&self, content: impl Read) -> io::Result<bool> {
        Ok(Self::of(self.name.clone(), content)? == *self)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("its changes do not lead to the state that {MANIFEST} describes")]
pub struct Mismatch;

impl Manifest {
    /// Whether a file is a manifest, even a damaged one, and not a JSON list that happens to have
    /// its name.
    pub fn is_manifest(start: &[u8]) -> bool {
        memchr::memmem::find(start, br#""bloomgate_feed""#).is_some()
    }

    pub fn parse(json: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            bloomgate_feed: u32,
        }
        let foreign = || format!("{MANIFEST} is not what `bloomgate publish` writes");
        let Head { bloomgate_feed: format } = serde_json::from_slice(json).with_context(foreign)?;
        ensure!(format == FORMAT, "{MANIFEST} has format {format}; upgrade bloomgate");
        let manifest: Self = serde_json::from_slice(json).with_context(foreign)?;
        manifest.check().with_context(foreign)?;
        Ok(manifest)
    }

    /// Checks names and checksums, which become parts of URLs and paths.
    fn check(&self) -> Result<()> {
        ensure!(self.file_names().all(is_plain_name), "it names a file that is not beside it");
        ensure!(is_plain_name(&self.name), "its name is not plain");
        let is_sha256 = |file: &FileRef| {
            data_encoding::HEXLOWER.decode(file.sha256.as_bytes()).is_ok_and(|it| it.len() == 32)
        };
        ensure!(self.files().all(is_sha256), "it has a checksum that is no SHA-256");
        Ok(())
    }

    /// Encodes the manifest with one change a line, so that people can read it.
    pub fn to_json(&self) -> Vec<u8> {
        let json = serde_json::to_string(self).expect("it is plain data");
        (json.replace(r#"{"from""#, "\n{\"from\"").replace(r#""base":"#, "\n\"base\":") + "\n")
            .into()
    }

    pub fn files(&self) -> impl Iterator<Item = &FileRef> {
        std::iter::once(&self.base.file).chain(self.changes.iter().map(|step| &step.file))
    }

    pub fn file_names(&self) -> impl Iterator<Item = &str> {
        self.files().map(|file| file.name.as_str()).chain(self.signature.as_deref())
    }

    /// The changes that lead from `start` to the current serial. `None` if there is a gap.
    pub fn steps_from(&self, start: Serial) -> Option<&[ChangeFile]> {
        let (mut reached, mut first) = (self.serial, self.changes.len());
        while reached != start {
            first = first.checked_sub(1).filter(|&step| self.changes[step].to == reached)?;
            reached = self.changes[first].from;
        }
        Some(&self.changes[first..])
    }

    /// Applies the changes, and checks that they lead to the state that this manifest describes.
    pub fn applied(&self, table: &Layered, changes: &[Change]) -> Result<Layered> {
        let table = changes.iter().try_fold(table.clone(), |table, change| table.apply(change))?;
        self.check_is(&table)?;
        Ok(table)
    }

    /// Fails unless the table has this manifest's serial and number of entries.
    pub fn check_is(&self, table: &Layered) -> Result<(), Mismatch> {
        let state = (Serial::of(table), table.summary().entries);
        if state == (Some(self.serial), self.entries) { Ok(()) } else { Err(Mismatch) }
    }
}

/// Whether the name is safe as the last part of a URL or a path.
pub fn is_plain_name(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    name.len() <= LONGEST_NAME
        && name.starts_with(|first| first != '.')
        && name.bytes().all(is_plain)
}
