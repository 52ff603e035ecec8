//! Why an index cannot be read or written.

use std::io;

use crate::address::CANONICAL_VERSION;

/// The most distinct records in one slot, all of which a look-up reads. A recipient's patterns
/// share a slot, and so do overlapping ranges.
pub const MAX_RECORDS_PER_SLOT: usize = 1000;

#[derive(Debug, thiserror::Error)]
pub enum IndexError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the index is damaged ({0}); compile or copy it again")]
    Damaged(Damage),
    #[error("the index {0}; upgrade bloomgate, or compile the list again with this version")]
    Unsupported(Unsupported),
    /// A slot has over [`MAX_RECORDS_PER_SLOT`] records. Holds the text of one of their entries.
    #[error(
        "one recipient has more than {MAX_RECORDS_PER_SLOT} patterns, or as many ranges overlap, \
         among them `{0}`; replace them with addresses, domains or CIDR blocks"
    )]
    Crowded(String),
    #[error("the list is too large for one index; split it")]
    TooLarge,
    #[error("its changes take over 4 GiB, and could not be folded in")]
    LayerTooLarge,
}

/// What is wrong with a damaged index, layer or change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Damage {
    #[error("it has no header")]
    NoHeader,
    #[error("its header fails its checksum")]
    HeaderChecksum,
    #[error("it is cut off or has grown")]
    WrongLength,
    #[error("it has too many sections")]
    TooManySections,
    #[error("a section lies outside the file")]
    SectionOutsideFile,
    #[error("a section is missing")]
    SectionMissing,
    #[error("a section fails its checksum")]
    SectionChecksum,
    #[error("its summary cannot be read")]
    Summary,
    #[error("a directory does not fit its blocks")]
    Directory,
    #[error("a block fails its checksum")]
    BlockChecksum,
    #[error("a row cannot be read")]
    Row,
    #[error("a record cannot be read")]
    Record,
    #[error("its temporary file changed")]
    TemporaryFile,
    #[error("its layer has no header")]
    NoLayerHeader,
    #[error("its layer cannot be read")]
    Layer,
    #[error("a change fails its checksum")]
    ChangeChecksum,
    #[error("a change cannot be read")]
    Change,
}

/// What an index, layer or change uses that this release does not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unsupported {
    #[error("has format {found}, not {latest}")]
    Format { found: u32, latest: u32 },
    #[error("has canonical form {0}, not {CANONICAL_VERSION}")]
    CanonicalForm(u32),
    #[error("needs a section of unknown kind {0}")]
    Section(u16),
    #[error("has layer format {0}")]
    LayerFormat(u32),
    #[error("has a change of format {format} and canonical form {canonical}")]
    Change { format: u32, canonical: u32 },
}
