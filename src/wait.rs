//! Whether a look-up may take long, which it must not on a thread that answers other connections.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Never,
    /// It may read from the disk and compile patterns.
    Allowed,
}

/// The answer takes long. Ask again with [`Wait::Allowed`], which never gives this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WouldBlock;
